#pragma once

#include <chrono>
#include <list>
#include <mutex>
#include <optional>

namespace quire::server {

// The connections' sockets. One is idle unless it has sent a whole request that is still being answered.
// Idle ones make way for new ones, so those that send nothing or trickle shut no one out. Any number of
// threads may share this.
class OpenSockets {
 public:
  using Clock = std::chrono::steady_clock;

  // It must go before the socket is closed, whose number may then be reused.
  class Entry {
   public:
    Entry(OpenSockets& sockets, int socket);
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry();

    void mark_busy();
    void mark_idle();  // From now, and with no deadline.

    // Before a read. If that will have to wait, the connection has been idle since the client last sent
    // anything, which may be long before it was accepted.
    void note_silence();

    // It holds only while the connection is idle.
    void set_deadline(std::optional<Clock::time_point> deadline);

   private:
    friend class OpenSockets;
    void move_to(std::list<Entry*>& list);
    void end();

    OpenSockets* sockets_;
    int socket_;
    std::list<Entry*>* list_;
    std::list<Entry*>::iterator place_;
    Clock::time_point idle_since_ = Clock::now();
    std::optional<Clock::time_point> deadline_;
  };

  // Ends the one that has been idle longest, unless that is for less than `grace`. Returns whether it did.
  bool end_longest_idle(Clock::duration grace);

  void end_overdue();

  // Ends all, and any that come later.
  void end_all();

 private:
  std::mutex mutex_;  // Guards the rest, and each entry's place and times.
  std::list<Entry*> idle_;
  std::list<Entry*> busy_;
  std::list<Entry*> ended_;
  bool is_closed_ = false;
};

}  // namespace quire::server
