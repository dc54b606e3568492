// The load tester's simulated listeners: how they play audio and get their sentences. No clock or
// server is involved.
#include "client/load/listeners.h"
#include "client/load/report.h"
#include "client/load/sentences.h"
#include "tests/support/testing.h"

namespace lanewise {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

TEST(PlaybackTest, AnUnderrunIsAudioThatComesAfterTheLastHasPlayed) {
  Tally tally;
  const auto due = tally.start = LoadClock::now();
  tally.ok = 1;
  Playback playback(50ms);
  playback.Hear(due, due + 100ms, 0.2, tally);  // It plays from 150 ms until 350 ms.
  playback.Hear(due, due + 350ms, 0.4, tally);
  playback.Hear(due, due + 1000ms, 0.4, tally);  // 250 ms late.
  playback.Hear(due, due + 1400ms, 1, tally);    // In time, since playing resumed at 1000 ms.
  playback.Hear(due, due + 5000ms, 0, tally);
  tally.AddRealTimeFactor(due, due + 1400ms, playback.seconds());

  const Report report = Findings(tally, {.mode = LoadMode::kVoiceListeners},
                                 {.late_percent = 25, .first_audio_ms = 99, .underruns = 0});
  const Report& heard = report["listeners"];
  EXPECT_EQ(heard["first_audio_ms"]["max"], 100.0);
  EXPECT_EQ(heard["real_time_factor"]["max"], 0.7);
  EXPECT_EQ(heard["audio_s"], 2.0);
  EXPECT_EQ(heard["silence_s"], 0.25);
  EXPECT_EQ(heard["late_percent"], 25.0);
  EXPECT_EQ(report["timeline"][7]["underruns"], 1);
  EXPECT_THAT(report["failures"].get<std::vector<std::string>>(),
              ElementsAre("underruns are 1, over --max-underruns 0",
                          "first audio at p99 is 100 ms, over --max-first-audio 99"));
}

TEST(PlaybackTest, AWaitThatNeverEndsCountsButTheWarmUpDoesNot) {
  Tally tally;
  const auto due = tally.start = LoadClock::now();
  tally.end = due + 1s;
  for (const auto unmeasured : {due - 1ms, due + 1s})
    Playback().Hear(unmeasured, due + 9s, 1, tally);
  Playback().GiveUp(due, due + 700ms, tally);
  Playback started;
  started.Hear(due, due + 1ms, 1, tally);
  started.GiveUp(due, due + 3001ms, tally);
  EXPECT_EQ(tally.first_audio.count(), 2);
  EXPECT_EQ(tally.first_audio.max(), 700'000);
  EXPECT_EQ(tally.underruns.max(), 2'000'000);
  EXPECT_EQ(tally.audio_seconds, 1);
}

Phonemes FewPhonemes() {
  return {{{"_", {0}}, {"^", {1}}, {"$", {2}}, {" ", {3}}, {"t", {4}}, {"ə", {5, 6}}, {"ʘ", {7}}},
          10};
}

TEST(SentencesTest, PhonemesGetPipersMarks) {
  const Sentences read = ParseSentences(" tə t\r\n\n# 1 2 3 4 5 6 7\nt", FewPhonemes()).value();
  EXPECT_EQ(read.form, SentenceForm::kPhonemes);
  EXPECT_THAT(read.ids, ElementsAre(PhonemeIds{1, 0, 4, 0, 5, 6, 0, 3, 0, 4, 0, 2},
                                    PhonemeIds{1, 0, 4, 0, 2}));
}

TEST(SentencesTest, IdsStandAsTheyAre) {
  const Sentences read =
      ParseSentences("# Some comment\n1 0\t9\r[1.0, 0, 9e+00],\n\"1;0;9\"\n,,\n", FewPhonemes())
          .value();
  const PhonemeIds ids = {1, 0, 9};
  EXPECT_EQ(read.form, SentenceForm::kIds);
  EXPECT_THAT(read.ids, ElementsAre(ids, ids, ids));
}

TEST(SentencesTest, TextLosesItsCapitalsAndStraySigns) {
  const Sentences read = ParseSentences("2 Tt…", FewPhonemes()).value();
  EXPECT_EQ(read.form, SentenceForm::kText);
  EXPECT_THAT(read.ids, ElementsAre(PhonemeIds{1, 0, 3, 0, 4, 0, 4, 0, 2}));
}

TEST(SentencesTest, AnErrorNamesItsLine) {
  const Phonemes voice = FewPhonemes();
  EXPECT_INVALID(ParseSentences("t\r\n\r\ntʃ", voice), "line 3: the voice has no phoneme \"ʃ\"");
  EXPECT_INVALID(ParseSentences("1 10", voice), "line 1: got \"10\", expected an id from 0 to 9");
  EXPECT_INVALID(ParseSentences("1 2.5", voice), "got \"2.5\"");
  EXPECT_INVALID(ParseSentences("#N/A,1,0,2", voice), "got \"#N/A\"");
  EXPECT_INVALID(ParseSentences("-1 2", voice), "got \"-1\"");
  EXPECT_INVALID(ParseSentences("ids\n1 0 9 2", voice), "line 1: got \"ids\"");
  EXPECT_INVALID(ParseSentences("t\nда", voice), "line 2: the voice has no phoneme \"а\"");
  EXPECT_INVALID(ParseSentences("t\xE6", voice), "line 1: is not UTF-8");
  EXPECT_INVALID(ParseSentences("\n# t\n", voice), "has no sentence");
  EXPECT_INVALID(ParseSentences("tə", {}), "no phoneme_id_map");
}

TEST(SentencesTest, MadeUpOnesHaveTheLengthAskedAndOnlyCommonSounds) {
  std::mt19937_64 random(1);
  for (const int64_t length : {2, 3, 200}) {
    const PhonemeIds ids = MakeUpSentence(FewPhonemes(), length, random);
    EXPECT_EQ(std::ssize(ids), length);
    EXPECT_EQ(ids.front(), 1);
    EXPECT_EQ(ids.back(), 2);
    EXPECT_THAT(ids, testing::Each(testing::Lt(7)));
  }
  EXPECT_THAT(MakeUpSentence({.ids = {{"я", {8}}}}, 3, random), ElementsAre(8, 8, 8));
  EXPECT_THAT(MakeUpSentence({.symbols = 3}, 50, random), testing::Each(testing::Lt(3)));
}

}  // namespace
}  // namespace lanewise
