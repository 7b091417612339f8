// What a candidate allows next. Nothing is allowed that would keep its container from being completed.
#pragma once

#include <vector>

#include "grammar/arena.h"
#include "grammar/json/state.h"

namespace quire::grammar {

// In each, `count` items or members have ended.

bool may_close(const Candidate& candidate, int count);

// The ways in which an array can go on, each with its item's node.
void add_item_options(const Candidate& candidate, int count, std::vector<Candidate>& options);

// A cursor for each name that an object can go on with. Their owner is `index`.
void add_name_cursors(const Candidate& candidate, int index, int count, std::vector<Cursor>& cursors);

// The ways in which it goes on after the name of such a cursor's slot.
void add_member_options(const Candidate& candidate, int slot, int count, Arena& arena,
                        std::vector<Candidate>& options);

}  // namespace quire::grammar
