// SIGINT and SIGTERM stop the server, and SIGHUP reloads it.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace lanewise {

// Make it before any other thread, since threads inherit the signal mask that it sets. Only one may
// exist at a time.
class Signals {
 public:
  // Until StartServing there is nothing to drain, so a stop signal exits with 0 at once.
  Signals();
  ~Signals();

  void StartServing();
  // Returns at a stop signal. Meanwhile it runs `reload` on another thread, once for any number of
  // SIGHUPs since it last began, so a slow one never delays the stop. That thread may go on using
  // what `reload` refers to until the program exits.
  void AwaitStop(std::function<void()> reload);

 private:
  void Watch();

  std::mutex mutex_;
  std::condition_variable changed_;
  bool serving_ = false;
  bool ending_ = false;
  bool stop_ = false;
  bool reload_ = false;
  std::thread watcher_;
};

}  // namespace lanewise
