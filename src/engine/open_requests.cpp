#include "engine/open_requests.h"

#include <algorithm>
#include <vector>

namespace quire {

void OpenRequests::add(std::list<Choice> choices) {
  Open& request = requests_[choices.front().request] = {.arrival = arrivals_++, .is_held = holds_};
  request.choices.splice(request.choices.end(), choices);
  count(request, static_cast<int>(request.choices.size()));
  if (holds_) return;
  for (Choice& choice : request.choices) scheduler_->add(choice);
}

void OpenRequests::hold() {
  holds_ = true;
  for (auto& [key, request] : requests_) {
    if (request.is_held || request.choices.front().accepted().weights_version) continue;
    request.is_held = true;
    held_choices_ += static_cast<int>(request.choices.size());
    for (Choice& choice : request.choices) scheduler_->remove(choice);
  }
}

void OpenRequests::release() {
  holds_ = false;
  held_choices_ = 0;
  std::vector<Open*> held;
  for (auto& [key, request] : requests_) {
    if (std::exchange(request.is_held, false)) held.push_back(&request);
  }
  std::ranges::sort(held, {}, &Open::arrival);
  for (Open* request : held) {
    for (Choice& choice : request->choices) scheduler_->add(choice);
  }
}

void OpenRequests::drop_finished(const Choice& choice) {
  const auto entry = requests_.find(choice.request);
  Open& request = entry->second;
  if (request.choices.size() == 1) choice.channel()->end();
  request.choices.erase(choice.place);
  count(request, -1);
  if (request.choices.empty()) requests_.erase(entry);
}

std::list<Choice> OpenRequests::take_cancelled() {
  std::list<Choice> taken;
  for (auto entry = requests_.begin(); entry != requests_.end();) {
    std::list<Choice>& choices = entry->second.choices;
    const std::shared_ptr<Channel> channel = choices.front().channel();
    if (channel->has_cancellations.exchange(false)) {
      for (auto next = choices.begin(); next != choices.end();) {
        Choice& choice = *next++;
        if (!choice.cancelled() && !channel->overflowed) continue;
        choice.abandon();
        scheduler_->remove(choice);
        taken.splice(taken.end(), choices, choice.place);
        count(entry->second, -1);
      }
    }
    if (choices.empty()) channel->end();
    entry = choices.empty() ? requests_.erase(entry) : std::next(entry);
  }
  return taken;
}

void OpenRequests::count(const Open& request, int choices) {
  choices_ += choices;
  if (request.is_held) held_choices_ += choices;
}

}  // namespace quire
