#include "base/deep_stack.h"

#include <pthread.h>

#include <future>
#include <system_error>

namespace quire {

void run_on_deep_stack(std::size_t stack_bytes, std::function<void()> work) {
  using Task = std::packaged_task<void()>;
  Task task(std::move(work));
  const auto run = [](void* pointer) -> void* {
    (*static_cast<Task*>(pointer))();
    return nullptr;
  };

  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, stack_bytes);
  pthread_t thread{};
  const int error = pthread_create(&thread, &attributes, run, &task);
  pthread_attr_destroy(&attributes);
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot start a thread");
  pthread_join(thread, nullptr);
  task.get_future().get();
}

}  // namespace quire
