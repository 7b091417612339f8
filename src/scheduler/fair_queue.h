#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "cache/block_manager.h"
#include "scheduler/sequence.h"

namespace quire {

// What a tenant, or one of its requests, has of the engine.
struct Share {
  // Fewest running sequences first, and then in turn.
  struct Order {
    bool operator()(const Share* one, const Share* other) const {
      return std::pair(one->running, one->turn) < std::pair(other->running, other->turn);
    }
  };

  int sequences = 0;  // Running or waiting. A share lasts while it has any.
  int running = 0;
  std::int64_t turn = 0;
  // As last measured. A shared page is divided among its holders.
  double pages = 0;
  int largest_table_pages = 0;
};

struct TenantShare : Share {
  std::string name;
  std::set<RequestShare*, Share::Order> queue;  // Its requests that have a sequence in `waiting`.
  // In this round:
  bool passed_over = false;
  int passed_sequences = 0;
  int passed_for_pages = 0;
};

struct RequestShare : Share {
  TenantShare* tenant = nullptr;
  int started_in_turn = 0;
  std::list<Sequence*> waiting;      // Next first.
  std::list<Sequence*> passed_over;  // In this round. They go back to the front of `waiting`.
  int passed_prompts = 0;
};

// Who starts next and who gives way, by max-min fairness among tenants and then among a tenant's requests.
// It names no tenant's or request's oldest running sequence for the sake of fairness, so each makes progress.
//
// Sequences start in rounds. One that is passed over or preempted keeps its place, and is not offered again
// before end_round(). Adding or removing a sequence takes logarithmic time in the number of requests.
class FairQueue {
 public:
  // Among requests with equally many running, one keeps its turn for `turn_sequences` starts.
  FairQueue(const BlockManager& blocks, int turn_sequences)
      : blocks_(&blocks), turn_sequences_(turn_sequences) {}

  // Not during a round.
  void add(Sequence& sequence);
  void remove(Sequence& sequence);

  const std::list<Sequence*>& running() const { return running_; }  // In the order of their starts.
  int waiting() const { return waiting_; }

  // The waiting sequence with the best claim, or null.
  Sequence* next() const;

  // These three are for what next() has given. The second also passes the other choices of its prompt.
  void start(Sequence& sequence);
  void pass_over(Sequence& sequence, bool is_short_of_pages);
  void pass_over_tenant(const Sequence& sequence);

  // Ends the turn of its tenant's running requests, so that it is offered before them once they run nothing.
  void put_before_running(const Sequence& sequence);

  void preempt(Sequence& sequence);
  void end_round();

  // The running sequence that gives way to `claimant`, or null. Its tenant or request is then left with no
  // less than the claimant's has, once that has started and `missing_pages` have been freed for it.
  Sequence* giver_of_slot(const Sequence& claimant);
  Sequence* giver_of_pages(const Sequence& claimant, int missing_pages);

  // Whether its tenant would hold no more than an equal share of all pages, once it has started.
  bool fits_equal_share(const Sequence& sequence);

  // The one that gives way when a running sequence cannot grow. It is the oldest only if that runs alone.
  Sequence& first_to_give_way();

 private:
  enum class Resource { kSlots, kPages };

  // Keeps the queues in order while `change` is made to a request or its tenant.
  template <typename Change>
  void update(RequestShare& request, Change change);

  Sequence* giver(const Sequence& claimant, Resource resource, int needed, int missing);
  double held(const Share& share, Resource resource);

  // Of those with several running sequences, the one that holds most, apart from `except`.
  TenantShare* richest_tenant(Resource resource, const TenantShare* except);
  RequestShare* richest_request(const TenantShare& tenant, Resource resource, const RequestShare* except);

  // The last to arrive of the running sequences. Null stands for any tenant or request.
  Sequence* newest(const TenantShare* tenant, const RequestShare* request) const;

  const BlockManager* blocks_;
  int turn_sequences_;
  std::map<std::string, TenantShare, std::less<>> tenants_;
  std::unordered_map<const void*, RequestShare> requests_;
  std::set<TenantShare*, Share::Order> queue_;  // Those that have a queue, and are not passed over.
  std::list<Sequence*> running_;
  int waiting_ = 0;
  std::int64_t clock_ = 0;  // Counts arrivals and turns.
  std::vector<RequestShare*> passed_in_round_;
  bool pages_are_measured_ = false;
};

}  // namespace quire
