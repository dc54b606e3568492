#include "server/signals.h"

#include <pthread.h>
#include <unistd.h>

#include <csignal>

namespace lanewise {
namespace {

constexpr int kEndWatch = SIGUSR2;

sigset_t Watched() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, kEndWatch}) sigaddset(&signals, signal);
  return signals;
}

}  // namespace

Signals::Signals() {
  const sigset_t signals = Watched();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);  // A closed log pipe must not end the server.
  watcher_ = std::thread([this] { Watch(); });
}

Signals::~Signals() {
  {
    const std::lock_guard lock(mutex_);
    ending_ = true;
  }
  pthread_kill(watcher_.native_handle(), kEndWatch);
  watcher_.join();
}

void Signals::Watch() {
  const sigset_t signals = Watched();
  for (int signal = 0; sigwait(&signals, &signal) == 0;) {
    const std::lock_guard lock(mutex_);
    if (ending_) return;
    if (signal == kEndWatch) continue;
    if (signal != SIGHUP && !serving_) _exit(0);
    (signal == SIGHUP ? reload_ : stop_) = true;
    changed_.notify_all();
  }
}

void Signals::StartServing() {
  const std::lock_guard lock(mutex_);
  serving_ = true;
}

void Signals::AwaitStop(std::function<void()> reload) {
  std::thread([this, reload = std::move(reload)] {
    while (true) {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [this] { return reload_; });
      reload_ = false;
      lock.unlock();
      reload();
    }
  }).detach();
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return stop_; });
}

}  // namespace lanewise
