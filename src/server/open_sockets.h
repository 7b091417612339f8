#pragma once

#include <cstddef>
#include <list>
#include <mutex>

namespace quire::server {

// The connections' sockets. One is idle unless it has sent a whole request that is still being answered.
// Beyond the limit, a new one ends the one that has been idle longest, so those that send nothing or trickle
// shut no one out. Any number of threads may share this.
class OpenSockets {
 public:
  // It must go before the socket is closed, whose number may then be reused.
  class Entry {
   public:
    Entry(OpenSockets& sockets, int socket);
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry();

    void mark_busy();
    void mark_idle();

   private:
    friend class OpenSockets;
    void move_to(std::list<Entry*>& list);
    void end();

    OpenSockets* sockets_;
    int socket_;
    std::list<Entry*>* list_;
    std::list<Entry*>::iterator place_;
  };

  explicit OpenSockets(std::size_t limit) : limit_(limit) {}

  // Ends all, and any that come later.
  void end_all();

 private:
  std::mutex mutex_;  // Guards the rest, and each entry's place.
  std::size_t limit_;
  std::list<Entry*> idle_;  // Longest first.
  std::list<Entry*> busy_;
  std::list<Entry*> ended_;
};

}  // namespace quire::server
