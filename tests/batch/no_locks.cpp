// Preloaded into quire, it stands in for a file system without locks.
#include <cerrno>

extern "C" [[gnu::visibility("default")]] int flock(int, int) {
  errno = ENOLCK;
  return -1;
}
