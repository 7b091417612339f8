#pragma once

#include <cstdint>
#include <list>
#include <unordered_map>

#include "engine/choice.h"

namespace quire {

// Owns the choices that have not ended, by request. The scheduler has them too, unless their request is held.
class OpenRequests {
 public:
  explicit OpenRequests(Scheduler& scheduler) : scheduler_(&scheduler) {}

  void add(std::list<Choice> choices);

  // From the first to the second, requests that have not begun are held. They keep their order.
  void hold();
  void release();

  // Of one that the scheduler no longer has.
  void drop_finished(const Choice& choice);

  // They have been abandoned, and have left the scheduler.
  std::list<Choice> take_cancelled();

  bool empty() const { return requests_.empty(); }
  bool any_scheduled() const { return choices_ > held_choices_; }
  int held_choices() const { return held_choices_; }

  template <typename Visit>
  void for_each_request(const Visit& visit) {
    for (auto& [key, request] : requests_) visit(request.choices);
  }

 private:
  struct Open {
    std::list<Choice> choices;  // Never empty.
    std::int64_t arrival = 0;
    bool is_held = false;
  };

  void count(const Open& request, int choices);

  Scheduler* scheduler_;
  std::unordered_map<const void*, Open> requests_;
  bool holds_ = false;
  std::int64_t arrivals_ = 0;
  int choices_ = 0;
  int held_choices_ = 0;
};

}  // namespace quire
