#include "server/schedule/turns.h"

#include <atomic>
#include <thread>
#include <vector>

#include "gtest/gtest.h"

namespace lanewise {
namespace {

TEST(TurnsTest, AdmitsEveryoneButNeverTooMany) {
  Turns turns(2);
  std::atomic<int> inside = 0;
  std::atomic<int> served = 0;
  std::vector<std::jthread> callers(8);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      for (int i = 0; i < 200; ++i) {
        const Turns::Turn turn(turns);
        EXPECT_LE(++inside, 2);
        std::this_thread::yield();
        --inside;
        ++served;
      }
    });
  }
  callers.clear();
  EXPECT_EQ(served, 1600);
}

}  // namespace
}  // namespace lanewise
