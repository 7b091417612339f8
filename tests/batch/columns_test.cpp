// What a job adds to its rows, and what it carries from them to their lines.
#include <gtest/gtest.h>

#include "batch/input.h"
#include "batch/row_parser.h"
#include "tests/support/temp_folder.h"

namespace quire::batch {
namespace {

// The columns of each row, one after another.
std::string carried(const char* name, const std::string& bytes) {
  const TempFolder folder;
  BatchInput input(folder.write(name, bytes), InputFormat::kAuto);
  std::string text;
  while (const auto row = input.next()) {
    RowLabel label = label_of(*row);
    try {
      RowParser({.max_tokens = 1}, input.format(), {}).parse(*row, label);
    } catch (const InvalidRequest&) {
      text += "error";
    }
    text += to_text(output_line(label, 200, Json::object(), Json::object())["columns"]);
  }
  return text;
}

std::string body_with(const RowDefaults& defaults, const char* text) {
  RowLabel label;
  return to_text(RowParser(defaults, InputFormat::kJsonl, {}).parse({1, text}, label).body);
}

TEST(BatchColumns, ATablesOtherCellsStayText) {
  EXPECT_EQ(carried("a.csv", "id,n,prompt,Note ,,\nq,007,Hi,\"a,\r\nb\",,\nr,,Ho\n"),
            R"({"n":"007","Note":"a,\nb"}{"n":"","Note":""})");
  EXPECT_EQ(carried("a.csv", "id, prompt, n\nq, Hi, 1\n"), R"({"n":"1"})");
  EXPECT_EQ(carried("a.csv", "id,prompt\nq,Hi\n"), "null");
  EXPECT_EQ(carried("a.csv", "prompt,n\n,1\n"), R"(error{"n":"1"})");
}

TEST(BatchColumns, NoCellHidesAnotherOrGetsTheNameOfAnEarlierFile) {
  EXPECT_EQ(carried("a.csv", ",prompt,a,a\n0,Hi,1,2\n"), R"({"column_1":"0","a":"1","a_4":"2"})");
  EXPECT_EQ(carried("a.csv", "id,prompt,a,b\nq,Hi,1,2\nid,prompt,b,c\nr,Ho,3,4\n"),
            R"({"a":"1","b":"2"}{"b":"3","c":"4"})");
}

TEST(BatchColumns, AJsonRowsOtherKeysKeepTheirValues) {
  EXPECT_EQ(carried("a.jsonl", R"({"custom_id": "q", "prompt": "Hi", "gold": [1, {"a": null}]})"),
            R"({"gold":[1,{"a":null}]})");
  EXPECT_EQ(carried("a.jsonl", R"({"method": "POST", "body": {"prompt": "Hi", "n": 2}})"), "null");
  EXPECT_EQ(carried("a.jsonl", R"({"url": "/x", "body": {}, "split": "dev"})"), R"(error{"split":"dev"})");
}

TEST(BatchColumns, BesideAPromptTheKeysOfOtherKindsOfRowAreColumns) {
  EXPECT_EQ(carried("a.jsonl",
                    R"({"prompt": "Hi", "url": "https://a.test", "method": "m", "body": "b", "query": "q"})"),
            R"({"url":"https://a.test","method":"m","body":"b","query":"q"})");
  EXPECT_EQ(carried("a.jsonl", R"({"prompt": "Hi", "url": "/v1/embeddings"})"), R"(error{"prompt":"Hi"})");
}

TEST(BatchDefaults, ARowsOwnSystemMessageWins) {
  const RowDefaults defaults{.system_prompt = "s"};
  EXPECT_EQ(body_with(defaults, R"({"messages": [{"role": "user"}]})"),
            R"({"messages":[{"role":"system","content":"s"},{"role":"user"}]})");
  EXPECT_EQ(body_with(defaults, R"({"url": "/v1/responses", "body": {"input": "a"}})"),
            R"({"input":"a","instructions":"s"})");
  for (const char* row : {R"({"messages":[{"role":"developer"}]})", R"({"prompt":"a"})", R"({"messages":1})"})
    EXPECT_EQ(body_with(defaults, row), row);
}

TEST(BatchDefaults, ARowsOwnSamplingWinsUnderAnyName) {
  const RowDefaults defaults{.sampling = {{"top_k", 4}, {"repetition_penalty", 2}, {"stop", "x"}}};
  EXPECT_EQ(body_with(defaults, R"({"prompt":"a","repeat_penalty":1,"stop_sequences":["y"]})"),
            R"({"prompt":"a","repeat_penalty":1,"stop_sequences":["y"],"top_k":4})");
}

}  // namespace
}  // namespace quire::batch
