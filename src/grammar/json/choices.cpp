#include "grammar/json/choices.h"

#include <algorithm>
#include <bit>

namespace quire::grammar {
namespace {

int first_member(const ObjectShape& shape, std::size_t run) { return run == 0 ? 0 : shape.run_ends[run - 1]; }

int next_member(const Candidate& candidate, std::size_t run) {
  return candidate.next_members ? candidate.next_members[run] : first_member(*candidate.object, run);
}

// Calls take(node, the witnesses still missing) for each way to use one of `room` places. An item counts only
// as the witnesses that it is taken for, but it is taken for every set of them.
template <typename Take>
void for_each_witness_set(const std::vector<NodeId>& values, Witnesses missing, int room, const Take& take) {
  for (Witnesses set = 0; set < values.size(); ++set) {
    const bool fits = (set & ~missing) == 0 && 1 + std::popcount(missing & ~set) <= room;
    if (fits && values[set] != kNothing) take(values[set], missing & ~set);
  }
}

}  // namespace

bool may_close(const Candidate& candidate, int count) {
  const int least = candidate.array ? candidate.array->least : candidate.object->least;
  return count >= least && candidate.missing == 0 && candidate.required_left == 0;
}

void add_item_options(const Candidate& candidate, int count, std::vector<Candidate>& options) {
  const ArrayShape& shape = *candidate.array;
  const auto take = [&](NodeId value, Witnesses missing) {
    Candidate& option = options.emplace_back(candidate);
    option.value = value;
    option.missing = missing;
  };
  if (count >= shape.most) return;
  if (count < std::ssize(shape.prefix)) return take(shape.prefix[count], candidate.missing);
  for_each_witness_set(shape.rest, candidate.missing, shape.most - count, take);
}

void add_name_cursors(const Candidate& candidate, int index, int count, std::vector<Cursor>& cursors) {
  const ObjectShape& shape = *candidate.object;
  const int room = shape.most - count;
  const bool has_spare_room = room > candidate.required_left + std::popcount(candidate.missing);
  // How many members may be passed over, if the object is still to get enough.
  std::int64_t spare_names =
      std::int64_t{count} + std::max(shape.other_names - candidate.others_used, 0) - shape.least;
  for (std::size_t run = 0; run < shape.run_ends.size(); ++run) {
    spare_names += shape.run_ends[run] - next_member(candidate, run);
  }
  for (std::size_t run = 0; run < shape.run_ends.size(); ++run) {
    const int first = next_member(candidate, run);
    for (int slot = first; slot < shape.run_ends[run] && slot - first <= spare_names; ++slot) {
      const ObjectShape::Member& member = shape.members[slot];
      if (member.is_required || has_spare_room) cursors.push_back({member.name, 0, index, slot});
      if (member.is_required) break;
    }
  }
  if (candidate.required_left > 0) return;
  for (int others = 0; others < std::ssize(shape.others); ++others) {
    bool has_value = false;
    for_each_witness_set(shape.others[others].values, candidate.missing, room,
                         [&](NodeId, Witnesses) { has_value = true; });
    if (has_value) cursors.push_back({shape.others[others].names, 0, index, ~others});
  }
}

void add_member_options(const Candidate& candidate, int slot, int count, Arena& arena,
                        std::vector<Candidate>& options) {
  const ObjectShape& shape = *candidate.object;
  if (slot < 0) {
    return for_each_witness_set(shape.others[~slot].values, candidate.missing, shape.most - count,
                                [&](NodeId value, Witnesses missing) {
                                  Candidate& option = options.emplace_back(candidate);
                                  option.value = value;
                                  option.missing = missing;
                                  ++option.others_used;
                                });
  }
  const std::span<int> next = arena.copy<int>(shape.run_ends);
  for (std::size_t run = 0; run < next.size(); ++run) next[run] = next_member(candidate, run);
  next[std::ranges::upper_bound(shape.run_ends, slot) - shape.run_ends.begin()] = slot + 1;
  Candidate& option = options.emplace_back(candidate);
  option.value = shape.members[slot].value;
  option.required_left -= shape.members[slot].is_required;
  option.next_members = next.data();
}

}  // namespace quire::grammar
