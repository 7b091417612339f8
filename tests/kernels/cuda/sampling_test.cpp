#include "kernels/cuda/sampling.h"

#include <set>

#include "tests/kernels/cuda/on_device.h"
#include "tests/support/same_logprobs.h"

namespace quire::cuda {
namespace {

using CudaSampling = GpuTest;

// Samples the same logits once for each row. The padding would win if it were read.
std::vector<SampleResult> sample_on_device(const Floats& logits, const std::vector<SampleRow>& rows,
                                           const std::vector<LogitAdjustment>& adjustments = {},
                                           const std::vector<MaskWord>& masks = {}) {
  const int vocab_size = static_cast<int>(logits.size());
  Floats repeated;
  for (std::size_t i = 0; i < rows.size(); ++i) repeated.insert(repeated.end(), logits.begin(), logits.end());
  const DeviceRows device_logits(ElementType::kFloat32, repeated, vocab_size, 1e30f);
  const DeviceRows scratch(ElementType::kFloat32, rows.size(), vocab_size);
  const DeviceArray device_rows(rows);
  const DeviceArray device_adjustments(adjustments);
  const DeviceArray device_masks(masks);
  std::vector<std::int32_t> first_entries = {0};
  std::vector<std::int32_t> first_top_entries = {0};
  for (const SampleRow& row : rows) {
    first_entries.push_back(first_entries.back() + result_entries_of(row));
    first_top_entries.push_back(first_top_entries.back() + top_entries_of(row, vocab_size));
  }
  const DeviceArray device_first_top_entries(first_top_entries);
  const DeviceArray<ResultEntry> top_entries(first_top_entries.back());
  const DeviceArray device_first_entries(first_entries);
  const DeviceArray<ResultEntry> entries(first_entries.back());
  check(sample({.rows = device_rows.span(),
                .logits = device_logits.floats(),
                .adjusted = scratch.floats(),
                .vocab_size = vocab_size,
                .adjustments = device_adjustments.data(),
                .masks = device_masks.data(),
                .first_entries = device_first_entries.data(),
                .results = entries.data(),
                .first_top_entries = device_first_top_entries.data(),
                .top_entries = top_entries.data()},
               nullptr),
        "sample");
  std::vector<SampleResult> results(rows.size());
  unpack_results(rows, entries.download().data(), results);
  unpack_top_tokens(rows, vocab_size, top_entries.download().data(), results);
  return results;
}

// Returns the distinct tokens drawn.
std::set<int> expect_twins_results(const Floats& logits, const std::vector<SampleRow>& rows,
                                   const std::vector<LogitAdjustment>& adjustments = {},
                                   const std::vector<MaskWord>& masks = {}) {
  const std::vector<SampleResult> results = sample_on_device(logits, rows, adjustments, masks);
  std::set<int> tokens;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    SCOPED_TRACE(testing::Message() << "row " << i << " of a vocabulary of " << logits.size());
    const SampleResult expected = reference::sample(logits, rows[i], adjustments, masks);
    EXPECT_EQ(results[i].token, expected.token);
    expect_same_logprobs(results[i], expected, 2e-5f);
    tokens.insert(results[i].token);
  }
  return tokens;
}

std::vector<SampleRow> with_keys(SampleRow row, int keys) {
  std::vector<SampleRow> rows;
  for (row.noise_key = 0; std::ssize(rows) < keys; ++row.noise_key) rows.push_back(row);
  return rows;
}

TEST_F(CudaSampling, DrawsItsTwinsTokensUnderEachFilter) {
  const SampleRow settings[] = {{.temperature = 1},
                                {.temperature = 2, .min_p = 0.2f},
                                {.temperature = 1.5f, .top_k = 9},
                                {.temperature = 1, .top_k = 100000, .top_p = 0.5f},
                                {.temperature = 3, .top_p = 0.05f},
                                {.temperature = 2, .min_p = 0.01f, .top_k = 40, .top_p = 0.6f}};
  for (const int vocab_size : {301, 5003}) {
    // Rounding to bfloat16 makes many ties.
    const Floats logits = random_floats(vocab_size, 1, ElementType::kBFloat16, 2);
    for (const SampleRow& row : settings)
      EXPECT_GT(expect_twins_results(logits, with_keys(row, 10)).size(), 1);
  }
}

TEST_F(CudaSampling, FindsTheTopTokensWhenFewThreadsOwnThemAndWhenAllDo) {
  Floats logits = random_floats(20001, 3, ElementType::kFloat32);
  const std::set<int> top_six = {8, 9, 4105, 16395, 19999, 20000};  // Four belong to one thread.
  for (const int token : top_six) logits[token] = 6 + static_cast<float>(token) * 1e-5f;
  EXPECT_EQ(expect_twins_results(logits, with_keys({.temperature = 50, .top_k = 6}, 24)), top_six);
  for (const int top_k : {700, 1500}) {
    expect_twins_results(logits, with_keys({.temperature = 50, .top_k = top_k, .top_p = 0.7f}, 3));
  }
}

TEST_F(CudaSampling, KeepsTiesTogether) {
  const Floats logits = {-0.0f, -1, 0.5f, 0, -1, 0.5f, -2};
  const std::set<int> top_four = {0, 2, 3, 5};
  EXPECT_EQ(expect_twins_results(logits, with_keys({.temperature = 5, .top_k = 3}, 30)), top_four);
  EXPECT_EQ(expect_twins_results(logits, with_keys({.temperature = 5, .top_p = 0.4f}, 30)), top_four);
  EXPECT_EQ(expect_twins_results(logits, with_keys({.temperature = 1e-42f}, 10)), (std::set{2, 5}));
  EXPECT_EQ(expect_twins_results(logits, {{.top_logprobs = 7}}), std::set{2});
}

TEST_F(CudaSampling, ReportsLogprobsOfTheLogitsAsTheyCame) {
  Floats logits = random_floats(32001, 2, ElementType::kBFloat16, 2);
  for (const int token : {5, 6, 4101, 28677, 32000}) logits[token] = 12;  // Four belong to one thread.
  const std::vector<LogitAdjustment> adjustments = {{.token = 77, .bias = 100},
                                                    {.token = 5, .bias = -INFINITY},
                                                    {.token = 6, .repetition = 2},
                                                    {.token = 4101, .penalty = 0.5f}};
  const std::vector<SampleRow> rows = {{.top_logprobs = 40},
                                       {.top_logprobs = 0, .adjustments = 4, .temperature = 1},
                                       {.top_logprobs = 3, .first_adjustment = 1, .adjustments = 3},
                                       {.given_token = 123, .top_logprobs = 1}};
  EXPECT_EQ(expect_twins_results(logits, rows, adjustments), (std::set{5, 77, 28677, 123}));
}

TEST_F(CudaSampling, ReportsProcessedLogprobsAlikeForADrawnAndAGivenToken) {
  constexpr int kVocab = 5003;
  const Floats logits = random_floats(kVocab, 6, ElementType::kBFloat16, 2);
  const std::vector<LogitAdjustment> adjustments = {{.token = 77, .bias = 9},
                                                    {.token = 5, .bias = -INFINITY}};
  std::vector<MaskWord> masks(mask_words(kVocab));
  masks[2] = 0x3007;  // Fewer tokens than top logprobs, with token 77.
  std::vector<SampleRow> rows = {
      {.adjustments = 2, .top_k = 2},        {.drawable_tokens = 298, .temperature = 0.7f},
      {.temperature = 2, .min_p = 0.5f},     {.adjustments = 2, .mask = 0, .temperature = 3, .top_k = 40},
      {.temperature = 1.5f, .top_p = 0.05f}, {.temperature = 2, .min_p = 0.01f, .top_k = 9, .top_p = 0.6f}};
  for (SampleRow& row : rows) {
    row.top_logprobs = 8;
    row.is_processed = true;
  }
  expect_twins_results(logits, rows, adjustments, masks);

  const std::vector<SampleResult> drawn = sample_on_device(logits, rows, adjustments, masks);
  for (std::size_t i = 0; i < rows.size(); ++i) rows[i].given_token = drawn[i].token;
  const std::vector<SampleResult> given = sample_on_device(logits, rows, adjustments, masks);
  for (std::size_t i = 0; i < rows.size(); ++i) expect_same_logprobs(given[i], drawn[i], 0);
  EXPECT_EQ(drawn.back().top_logprobs.back(), -INFINITY);

  rows.back().given_token = 123;
  expect_twins_results(logits, {rows.back()});
}

TEST_F(CudaSampling, DrawsNoPaddingButCountsItInLogprobs) {
  const std::vector<LogitAdjustment> adjustments = {{.token = 4999, .bias = 100}, {.token = 0, .bias = 1}};
  for (const int drawable : {1, 298, 4097}) {
    Floats logits = random_floats(5003, 4, ElementType::kFloat32);
    logits[drawable] = 12;
    logits[5002] = 11;
    std::vector<SampleRow> rows = {{},
                                   {.top_logprobs = 3},
                                   {.top_logprobs = 0, .adjustments = 2},
                                   {.temperature = 1, .min_p = 0.1f},
                                   {.top_logprobs = 1, .temperature = 2, .top_k = 2},
                                   {.adjustments = 2, .temperature = 1, .top_k = 300, .top_p = 0.5f}};
    for (SampleRow& row : rows) row.drawable_tokens = drawable;
    EXPECT_LT(*expect_twins_results(logits, rows, adjustments).rbegin(), drawable);
    expect_twins_results(logits, {{.given_token = 5002, .top_logprobs = 1, .drawable_tokens = drawable}});
  }
}

TEST_F(CudaSampling, DrawsOnlyWhatItsMaskAllows) {
  constexpr int kVocab = 5003;
  const std::set<int> allowed = {31, 32, 4100, 5002};
  std::vector<MaskWord> masks(2 * mask_words(kVocab));
  for (const int token : allowed) masks[mask_words(kVocab) + token / kMaskWordTokens] |= mask_bit(token);
  const Floats logits = random_floats(kVocab, 5, ElementType::kFloat32);
  const std::vector<LogitAdjustment> adjustments = {{.token = 7, .bias = 100}, {.token = 4100, .bias = 50}};

  EXPECT_EQ(
      expect_twins_results(logits, with_keys({.mask = 1, .temperature = 9, .top_k = 40}, 16), {}, masks),
      allowed);
  const std::vector<SampleRow> rows = {{.top_logprobs = 2, .adjustments = 2, .mask = 1},
                                       {.adjustments = 2, .mask = 1, .temperature = 1, .top_p = 0.5f},
                                       {.adjustments = 2}};
  EXPECT_EQ(expect_twins_results(logits, rows, adjustments, masks), (std::set{7, 4100}));
  const SampleRow with_no_token{.mask = 0, .temperature = 1, .top_k = 3, .top_p = 0.5f};
  EXPECT_LT(static_cast<unsigned>(sample_on_device(logits, {with_no_token}, {}, masks)[0].token), kVocab);
}

TEST_F(CudaSampling, BrokenLogitsGiveATokenOfTheVocabularyOrSaySo) {
  const std::vector<SampleRow> rows = {
      {.top_logprobs = 3},
      {.top_logprobs = 2, .temperature = 1, .top_p = 0.5f, .is_processed = true},
      {.top_logprobs = 2, .temperature = 1, .top_k = 2, .top_p = 0.5f}};
  for (const float odd : {NAN, INFINITY, -INFINITY}) {
    EXPECT_EQ(sample_on_device(Floats(3, odd), rows)[1].token, SampleResult::kBroken);
    for (const Floats& logits : {Floats{0, odd, odd}, Floats{1, odd, 3e38f}, Floats{-3e38f, odd, 3e38f}}) {
      for (const SampleResult& result : sample_on_device(logits, rows)) {
        for (const int token : {result.token, result.top_tokens.front(), result.top_tokens.back()}) {
          EXPECT_TRUE(token >= 0 && token < 3) << token;
        }
      }
    }
  }
}

}  // namespace
}  // namespace quire::cuda
