#include "scheduler/fair_queue.h"

#include <algorithm>
#include <array>

namespace quire {
namespace {

// Each that is passed over costs time in every step, so the search for one that can start ends at these.
// They hold for each request and tenant by itself, so none can hide another.
constexpr int kMostPassedPromptsOfRequest = 16;
constexpr int kMostPassedSequencesOfTenant = 8192;
constexpr int kMostPassedForPagesOfTenant = 8;

constexpr double kRoundingPages = 0.01;

}  // namespace

template <typename Change>
void FairQueue::update(RequestShare& request, Change change) {
  TenantShare& tenant = *request.tenant;
  queue_.erase(&tenant);
  tenant.queue.erase(&request);
  change();
  if (!request.waiting.empty()) tenant.queue.insert(&request);
  if (!tenant.queue.empty() && !tenant.passed_over) queue_.insert(&tenant);
}

void FairQueue::add(Sequence& sequence) {
  sequence.arrival = clock_++;
  RequestShare& request = requests_[sequence.request];
  if (request.sequences++ == 0) {
    request.tenant = &tenants_[std::string(sequence.tenant)];
    request.turn = sequence.arrival;
  }
  if (TenantShare& tenant = *request.tenant; tenant.sequences++ == 0) {
    tenant.name = sequence.tenant;
    tenant.turn = sequence.arrival;
  }
  sequence.share = &request;
  update(request,
         [&] { sequence.place_in_queue = request.waiting.insert(request.waiting.end(), &sequence); });
  ++waiting_;
}

void FairQueue::remove(Sequence& sequence) {
  RequestShare& request = *sequence.share;
  TenantShare& tenant = *request.tenant;
  update(request, [&] {
    (sequence.is_running ? running_ : request.waiting).erase(sequence.place_in_queue);
    request.running -= sequence.is_running;
    tenant.running -= sequence.is_running;
  });
  waiting_ -= !std::exchange(sequence.is_running, false);
  sequence.share = nullptr;
  if (--request.sequences == 0) requests_.erase(sequence.request);
  if (--tenant.sequences == 0) tenants_.erase(tenants_.find(tenant.name));
}

Sequence* FairQueue::next() const {
  return queue_.empty() ? nullptr : (*(*queue_.begin())->queue.begin())->waiting.front();
}

void FairQueue::start(Sequence& sequence) {
  RequestShare& request = *sequence.share;
  update(request, [&] {
    running_.splice(running_.end(), request.waiting, sequence.place_in_queue);
    ++request.running;
    ++request.tenant->running;
    request.tenant->turn = clock_++;
    if (++request.started_in_turn % turn_sequences_ == 0) request.turn = clock_++;
  });
  sequence.is_running = true;
  --waiting_;
  pages_are_measured_ = false;
}

void FairQueue::pass_over(Sequence& sequence, bool is_short_of_pages) {
  RequestShare& request = *sequence.share;
  TenantShare& tenant = *request.tenant;
  const auto fares_alike = [&](const Sequence* other) {
    return other == &sequence ||
           (other->prompt == sequence.prompt && !other->cached_tokens && !sequence.cached_tokens);
  };
  update(request, [&] {
    const auto end = ++request.passed_prompts == kMostPassedPromptsOfRequest
                         ? request.waiting.end()
                         : std::ranges::find_if_not(request.waiting, fares_alike);
    tenant.passed_sequences += static_cast<int>(std::distance(request.waiting.begin(), end));
    request.passed_over.splice(request.passed_over.end(), request.waiting, request.waiting.begin(), end);
    tenant.passed_for_pages += is_short_of_pages;
    tenant.passed_over = tenant.passed_sequences >= kMostPassedSequencesOfTenant ||
                         tenant.passed_for_pages >= kMostPassedForPagesOfTenant;
  });
  passed_in_round_.push_back(&request);
}

void FairQueue::pass_over_tenant(const Sequence& sequence) {
  update(*sequence.share, [&] { sequence.share->tenant->passed_over = true; });
  passed_in_round_.push_back(sequence.share);
}

void FairQueue::put_before_running(const Sequence& sequence) {
  const RequestShare& own = *sequence.share;
  for (const Sequence* other : running_) {
    RequestShare& request = *other->share;
    if (request.tenant == own.tenant && request.turn < own.turn)
      update(request, [&] { request.turn = clock_++; });
  }
}

// The request's other sequences are passed over too: none is to take the place of one that had begun.
void FairQueue::preempt(Sequence& sequence) {
  RequestShare& request = *sequence.share;
  update(request, [&] {
    request.passed_over.splice(request.passed_over.begin(), running_, sequence.place_in_queue);
    request.passed_over.splice(request.passed_over.end(), request.waiting);
    --request.running;
    --request.tenant->running;
  });
  sequence.is_running = false;
  ++waiting_;
  passed_in_round_.push_back(&request);
  pages_are_measured_ = false;
}

void FairQueue::end_round() {
  for (RequestShare* request : passed_in_round_) {
    update(*request, [&] {
      request->waiting.splice(request->waiting.begin(), request->passed_over);
      request->passed_prompts = 0;
      TenantShare& tenant = *request->tenant;
      tenant.passed_over = false;
      tenant.passed_sequences = tenant.passed_for_pages = 0;
    });
  }
  passed_in_round_.clear();
  pages_are_measured_ = false;
}

Sequence* FairQueue::giver_of_slot(const Sequence& claimant) {
  return giver(claimant, Resource::kSlots, /*needed=*/1, /*missing=*/1);
}

Sequence* FairQueue::giver_of_pages(const Sequence& claimant, int missing_pages) {
  return giver(claimant, Resource::kPages, blocks_->pool().free_pages() + missing_pages, missing_pages);
}

bool FairQueue::fits_equal_share(const Sequence& sequence) {
  const int needed = blocks_->layout().most_pages(static_cast<int>(sequence.tokens.size()));
  const double share = blocks_->pool().total_pages() / static_cast<double>(tenants_.size());
  return held(*sequence.share->tenant, Resource::kPages) + needed <= share + kRoundingPages;
}

Sequence& FairQueue::first_to_give_way() {
  pages_are_measured_ = false;
  const TenantShare* tenant = richest_tenant(Resource::kPages, nullptr);
  return *newest(tenant, tenant ? richest_request(*tenant, Resource::kPages, nullptr) : nullptr);
}

Sequence* FairQueue::giver(const Sequence& claimant, Resource resource, int needed, int missing) {
  const auto can_spare = [&](const Share* rich, const Share& poor) {
    if (!rich) return false;
    const double left = held(*rich, resource) - missing + kRoundingPages;
    // Its last sequence stays, so nothing is preempted in vain for pages that this one holds.
    return left >= held(poor, resource) + needed &&
           (resource == Resource::kSlots || left >= rich->largest_table_pages);
  };
  const TenantShare& own = *claimant.share->tenant;
  if (const TenantShare* tenant = richest_tenant(resource, &own); can_spare(tenant, own)) {
    return newest(tenant, richest_request(*tenant, resource, nullptr));
  }
  const RequestShare* request = richest_request(own, resource, claimant.share);
  return can_spare(request, *claimant.share) ? newest(&own, request) : nullptr;
}

double FairQueue::held(const Share& share, Resource resource) {
  if (resource == Resource::kSlots || share.running == 0) return share.running;
  if (std::exchange(pages_are_measured_, true)) return share.pages;
  const auto shares_of = [](const Sequence* sequence) {
    return std::array<Share*, 2>{sequence->share, sequence->share->tenant};
  };
  for (const Sequence* sequence : running_) {
    for (Share* each : shares_of(sequence)) each->pages = each->largest_table_pages = 0;
  }
  for (const Sequence* sequence : running_) {
    const double pages = blocks_->share_of_pages(sequence->table);
    for (Share* each : shares_of(sequence)) {
      each->pages += pages;
      each->largest_table_pages = std::max(each->largest_table_pages, sequence->table.held_pages());
    }
  }
  return share.pages;
}

// In both, a tie goes against the one that has started a sequence last.
TenantShare* FairQueue::richest_tenant(Resource resource, const TenantShare* except) {
  TenantShare* richest = nullptr;
  for (const Sequence* sequence : running_) {
    TenantShare* tenant = sequence->share->tenant;
    if (tenant == except || tenant->running < 2) continue;
    if (!richest || held(*tenant, resource) >= held(*richest, resource)) richest = tenant;
  }
  return richest;
}

RequestShare* FairQueue::richest_request(const TenantShare& tenant, Resource resource,
                                         const RequestShare* except) {
  RequestShare* richest = nullptr;
  for (const Sequence* sequence : running_) {
    RequestShare* request = sequence->share;
    if (request->tenant != &tenant || request == except || request->running < 2) continue;
    if (!richest || held(*request, resource) >= held(*richest, resource)) richest = request;
  }
  return richest;
}

Sequence* FairQueue::newest(const TenantShare* tenant, const RequestShare* request) const {
  Sequence* found = nullptr;
  for (Sequence* sequence : running_) {
    if ((tenant && sequence->share->tenant != tenant) || (request && sequence->share != request)) continue;
    if (!found || sequence->arrival > found->arrival) found = sequence;
  }
  return found;
}

}  // namespace quire
