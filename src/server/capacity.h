// How much the server takes on, given what the machine and the process's limits allow.
#pragma once

#include <cstddef>

namespace quire::server {

// The memory that requests share.
std::size_t room_for_requests();

// Well above the queue's `places` if possible. Raises the soft limit on open files.
std::size_t connection_limit(std::size_t places);

}  // namespace quire::server
