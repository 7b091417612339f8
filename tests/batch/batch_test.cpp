#include <map>
#include <set>
#include <system_error>

#include "batch/input.h"
#include "batch/output.h"
#include "batch/resume.h"
#include "batch/row_parser.h"
#include "serving/errors.h"
#include "tests/support/fails_with.h"
#include "tests/support/temp_folder.h"

namespace quire::batch {
namespace {

using testing::ElementsAre;
using namespace std::string_literals;

std::vector<Row> read_rows(const std::string& bytes) {
  const TempFolder folder;
  BatchInput input(folder.write("in", bytes), InputFormat::kText);
  std::vector<Row> rows;
  while (auto row = input.next()) rows.push_back(*row);
  EXPECT_TRUE(input.ended());
  EXPECT_EQ(input.count_rows(), rows.size());
  return rows;
}

InputFormat detect(const std::string& bytes, const char* name = "in.txt") {
  return BatchInput(TempFolder().write(name, bytes), InputFormat::kAuto).format();
}

auto is_row(int number, const std::string& text) {
  return testing::FieldsAre(number, text, testing::_, false, false);
}

TEST(BatchInput, HowAFileWasSavedChangesNothing) {
  for (const char* bytes : {"a\n b \n", "a\n b ", "a\r\n b \r\n", "a\r b \r", "\n\na\n \t\n\n b \n\n",
                            "\uFEFFa\n\uFEFF b \n", "\uFEFF\r\na\n b "}) {
    EXPECT_THAT(read_rows(bytes), ElementsAre(is_row(1, "a"), is_row(2, " b "))) << bytes;
  }
  EXPECT_THAT(read_rows(""), testing::IsEmpty());
  EXPECT_THAT([] { read_rows("\xFF\xFEh"); }, fails_with("UTF-16", "save it as UTF-8"));
}

TEST(BatchInput, ARowMayEndAnywhereNearAChunksEdge) {
  for (int length = (1 << 16) - 3; length <= (1 << 16) + 1; ++length) {
    const std::string first(length, 'x');
    EXPECT_THAT(read_rows(first + "\r\ny"), ElementsAre(is_row(1, first), is_row(2, "y")));
    EXPECT_THAT(read_rows(first), ElementsAre(is_row(1, first)));
  }
}

TEST(BatchInput, AnOverlongRowIsNotKeptAndSparesTheNext) {
  const std::vector<Row> rows = read_rows(std::string(kMaxRowBytes + 100'000, 'x') + "\ny");
  ASSERT_EQ(rows.size(), 2);
  EXPECT_EQ(rows[0].text.size(), kMaxRowBytes + 1);
  EXPECT_THAT(rows[1], is_row(2, "y"));
  RowLabel label;
  EXPECT_THAT([&] { RowParser({}, InputFormat::kText, {}).parse(rows[0], label); },
              fails_with("limit of 32 MiB"));
}

TEST(BatchInput, TellsRequestsFromPrompts) {
  const std::string request = "{\"prompt\": \"a\"}\n";
  EXPECT_EQ(detect(request), InputFormat::kJsonl);
  EXPECT_EQ(detect("{\"prompt\": \"a\n" + request), InputFormat::kJsonl);
  EXPECT_EQ(detect("pt\": \"a\"}\n" + request), InputFormat::kJsonl);
  EXPECT_EQ(detect("broken\n", "in.jsonl"), InputFormat::kJsonl);
  for (const char* prompts :
       {"Once upon\n{\"a\": 1}\n", "{name} is\n", "[INST] Hi\n", "\"Hi,\" she said\n", ""}) {
    EXPECT_EQ(detect(prompts), InputFormat::kText) << prompts;
  }
  for (const char* unclear :
       {"{\"prompt\": \"a\n", "{\"text\": \"a\"}\n", "{\n \"prompt\": \"a\"\n}\n", R"(["a", "b"])"}) {
    EXPECT_THAT([&] { detect(unclear); }, fails_with("in.txt", "--input-format")) << unclear;
  }
}

TEST(BatchInput, TellsTablesFromPrompts) {
  for (const char* table :
       {"id,prompt\n", "Prompt\na\n", "Week 1\n\nid\tprompt\n1\ta\n", ",prompt\n", "id, prompt\n",
        "id;question\n", "Question no,prompt\n1,Hello, world\n", "Prompt,v2 export,\nid,prompt,x\n1,a,b\n"}) {
    EXPECT_EQ(detect(table), InputFormat::kTable) << table;
  }
  for (const char* prompts :
       {"Be clear, prompt, and kind\n", "Id, ego and more\n", "a\nprompt\n", "a,b\n", "PAR1 is a\n",
        "One\nTwo\nSort these words: quick,prompt,fast\nWell, yes, no\nFive, six, seven\n",
        "Sort these words: quick,prompt,fast\nHello, world\n",
        "One\nUse the columns: name,id,prompt\nWell, yes\n", "One\nquick,prompt,fast\n",
        "Define: ego, id, prompt\nWell, yes, no\n", "Hello, world\nWell, yes\nNo, thanks\n",
        "Add 1,000 to 5\nAdd 2,000 to 6\n", "\tIndented\n\tToo\n", "Trailing\t\nToo\t\n", "One\tTwo\nThree\n",
        "Hello\n\"Never closed, he said\nBye\n", "\"Hi, you\nand you,\" she said\n",
        ", and then\nWell, yes\n"}) {
    EXPECT_EQ(detect(prompts), InputFormat::kText) << prompts;
  }
  for (const char* unclear :
       {"Week 1\nnote\tprompt\na\tb\n", "Sort: quick,prompt,fast\nSort: c,b,a\n", "One\nid,prompt\n",
        "text,type\nHello there,prompt\nGeneral Kenobi,response\n"}) {
    EXPECT_THAT([&] { detect(unclear); }, fails_with("in.txt", "--input-format csv or text")) << unclear;
  }
  EXPECT_EQ(detect("a\n", "IN.CSV"), InputFormat::kTable);
  EXPECT_EQ(detect("a\n", "in.tsv.gz"), InputFormat::kTable);
}

TEST(BatchInput, RefusesBinaryFilesByName) {
  const std::map<std::string, std::string> names = {{"PAR1\x15\x04\x15", "Parquet"},
                                                    {"PK\x03\x04", "xlsx"},
                                                    {"\x28\xB5\x2F\xFD", "zstd"},
                                                    {"ARROW1\0\0"s, "Arrow"},
                                                    {"a\0,\0b\0"s, "binary"}};
  for (const auto& refusal : names) {
    EXPECT_THAT([&] { read_rows(refusal.first); }, fails_with("in: it is ", refusal.second));
  }
  EXPECT_THAT(read_rows("a\0b\n"s), ElementsAre(is_row(1, "a\0b"s)));
}

TEST(BatchInput, NoticesAFileThatChangesWhileItIsRead) {
  const TempFolder folder;
  const std::string rows = "a\n" + std::string(100'000, 'b') + "\nc\n";
  const auto read_through = [&](const std::function<void()>& change) {
    BatchInput input(folder.write("in", rows), InputFormat::kText);
    input.next();
    change();
    int count = 1;
    for (; input.next(); ++count) EXPECT_LE(count, 3);
    input.check_unchanged();
    return count;
  };
  const auto replace = [&](const std::string& bytes) {
    rename(folder.write("new", bytes), folder.path() / "in");
  };
  EXPECT_THAT([&] { read_through([&] { resize_file(folder.path() / "in", 90'000); }); },
              fails_with("cut short"));
  EXPECT_THAT([&] { read_through([&] { folder.write("in", 'x' + rows); }); }, fails_with("it changed"));
  EXPECT_THAT([&] { read_through([&] { replace('x' + rows.substr(1)); }); }, fails_with("it changed"));
  EXPECT_EQ(read_through([&] { replace(rows); }), 3);
  EXPECT_EQ(read_through([&] { folder.write("in", rows + "d\n"); }), 4);
  EXPECT_EQ(read_through([&] { remove(folder.path() / "in"); }), 3);
}

TEST(BatchOutput, NoticesAnyOtherWriter) {
  const TempFolder folder;
  const Descriptor input("/dev/null", O_RDONLY);
  const std::filesystem::path path = folder.path() / "out";
  const std::vector<std::function<void()>> changes = {[&] { remove(path); }, [&] { resize_file(path, 0); },
                                                      [&] { folder.write("out", "7\n"); },
                                                      [&] { rename(folder.write("copy", "1\n"), path); }};
  for (const auto& change : changes) {
    BatchOutput output(path, BatchOutput::Existing::kOverwrite, input);
    output.start(0);
    output.write(1);
    change();
    output.write(2);
    EXPECT_THAT([&] { output.finish(); }, fails_with("out: another job or program"));
  }

  BatchOutput late(path, BatchOutput::Existing::kResume, input);
  folder.write("out", "1\n2\n");
  EXPECT_THAT([&] { late.start(2); }, fails_with("another job"));
  EXPECT_EQ(file_size(path), 4);
}

TEST(BatchRow, NoTwoJobsShareASeed) {
  const auto seed_of = [](std::int64_t job_seed, int number) {
    RowLabel label;
    return RowParser({.seed = job_seed}, InputFormat::kJsonl, {})
        .parse({number, R"({"prompt": "a"})"}, label)
        .default_seed;
  };
  std::set<std::optional<std::uint64_t>> seeds;
  for (int i = 0; i < 400; ++i) seeds.insert(seed_of(i / 20, i % 20 + 1));
  EXPECT_EQ(seeds.size(), 400);
  EXPECT_EQ(seed_of(0, 7), 7);
  EXPECT_EQ(seed_of(1, 7), 0xD5CB7C0A828D5AE6);  // printf '1 7' | sha256sum
  EXPECT_EQ(seed_of(-1, 7), std::nullopt);
}

TEST(BatchRow, ChatAppliesToEveryPromptWithoutAUrl) {
  const auto parse = [](const char* text) {
    RowLabel label;
    return RowParser({.chat = true}, InputFormat::kJsonl, {}).parse({1, text}, label);
  };
  for (const char* row : {R"({"prompt": "a", "n": 2})", R"({"body": {"prompt": "a", "n": 2}})"}) {
    EXPECT_EQ(parse(row).path, "/v1/chat/completions");
    EXPECT_EQ(parse(row).body.dump(), R"({"n":2,"messages":[{"role":"user","content":"a"}]})");
  }
  EXPECT_EQ(parse(R"({"url": "/v1/completions", "body": {"prompt": "a"}})").body.dump(), R"({"prompt":"a"})");
  EXPECT_THAT([&] { parse(R"({"prompt": ["a", "b"]})"); }, fails_with("one string"));
}

TEST(BatchRow, OptionsFillOnlyWhatARowLacks) {
  RowParser parser({.max_tokens = 5, .sampling = {{"temperature", 0.5}}, .seed = 100}, InputFormat::kJsonl,
                   {});
  const auto body = [&](int number, const char* text) {
    RowLabel label;
    return nlohmann::json(parser.parse({number, text}, label).body);
  };
  EXPECT_EQ(body(3, R"({"prompt": "a", "stream": true, "stream_options": {}})"),
            R"({"prompt": "a", "max_tokens": 5, "temperature": 0.5})"_json);
  const char* const complete = R"({"messages": [], "seed": 0, "max_completion_tokens": 9, "temperature": 0})";
  EXPECT_EQ(body(4, complete), nlohmann::json::parse(complete));
  EXPECT_EQ(body(5, R"({"url": "/v1/responses", "body": {"input": "a"}})")["max_output_tokens"], 5);
}

TEST(BatchRow, ABodysFieldsAndItsModelTellItsRoute) {
  const auto route = [](Task task, const char* text) {
    RowLabel label;
    return RowParser({}, InputFormat::kJsonl, {.task = [&](const Json&) { return task; }})
        .parse({1, text}, label)
        .path;
  };
  EXPECT_EQ(route(Task::kGenerate, R"({"prompt": "a"})"), "/v1/completions");
  EXPECT_EQ(route(Task::kEmbed, R"({"prompt": "a"})"), "/v1/embeddings");
  EXPECT_EQ(route(Task::kClassify, R"({"prompt": "a"})"), "/classify");
  EXPECT_EQ(route(Task::kGenerate, R"({"input": "a"})"), "/v1/embeddings");
  EXPECT_EQ(route(Task::kEmbed, R"({"messages": []})"), "/v1/chat/completions");
  EXPECT_EQ(route(Task::kGenerate, R"({"query": "a", "documents": ["b"]})"), "/v1/rerank");
  EXPECT_EQ(route(Task::kClassify, R"({"queries": "a", "documents": ["b"]})"), "/v1/score");
}

TEST(BatchRow, ARowThatPoolsGetsOnlyTheOptionsForPooling) {
  const auto body = [](InputFormat format, const char* text) {
    const RowDefaults defaults{.max_tokens = 5,
                               .sampling = {{"temperature", 0.5}},
                               .truncate = true,
                               .dimensions = 4,
                               .prompt_text = "p: "};
    RowLabel label;
    return to_text(RowParser(defaults, format, {.task = [](const Json&) { return Task::kEmbed; }})
                       .parse({1, text}, label)
                       .body);
  };
  EXPECT_EQ(body(InputFormat::kText, "a"), R"({"input":"a","truncate":true,"dimensions":4,"prompt":"p: "})");
  const char* const complete = R"({"input":"a","truncate":false,"dimensions":2,"input_type":"query"})";
  EXPECT_EQ(body(InputFormat::kJsonl, complete), complete);
  EXPECT_EQ(body(InputFormat::kJsonl, R"({"query": "a", "documents": "b", "prompt": ""})"),
            R"({"query":"a","documents":"b","prompt":"","truncate":true})");
}

TEST(BatchRow, ABadRowKeepsItsId) {
  const std::map<std::string, std::string> causes = {
      {R"("method": "GET", "body": {})", "method must be POST"},
      {R"("url": "/tokenize", "body": {})", "url must be"},
      {R"("url": "/v1/completions", "prompt": "a")", "body must be an object"},
  };
  for (const auto& refusal : causes) {
    RowLabel label;
    const Row row{1, R"({"custom_id": "mine", )" + refusal.first + "}"};
    EXPECT_THAT([&] { RowParser({}, InputFormat::kJsonl, {}).parse(row, label); },
                fails_with(refusal.second));
    EXPECT_EQ(label.custom_id, "mine");
  }
}

// Users keep these lines, so later releases must go on reading exactly this.
TEST(BatchRow, TheOutputLineKeepsItsFormat) {
  const RowLabel label = label_of({7, "abc"});
  EXPECT_EQ(output_line(label, 200, {{"choices", 1}}, {{"seed", 2}}).dump(),
            R"({"id":"batch_req_7_ba7816bf8f01cfea","custom_id":"7","response":{"status_code":200,)"
            R"("request_id":"batch_req_7_ba7816bf8f01cfea","body":{"choices":1}},"error":null,)"
            R"("settings":{"seed":2}})");
  const Json refusal = Json::parse(R"({"error": {"message": "m", "type": "t", "code": null}})");
  const Json line = output_line(label, 400, refusal, Json::object());
  EXPECT_EQ(line["response"]["body"], refusal);
  EXPECT_EQ(line["error"].dump(), R"({"code":"t","message":"m"})");
}

TEST(BatchRow, OnlyTheMachinesTroublesAreTransient) {
  EXPECT_TRUE(is_transient(std::bad_alloc()));
  EXPECT_TRUE(is_transient(std::system_error(EAGAIN, std::generic_category())));
  EXPECT_TRUE(is_transient(serving::StatusError(503, "busy")));
  EXPECT_FALSE(is_transient(std::runtime_error("the model's logits are not finite")));
  EXPECT_FALSE(is_transient(InvalidRequest("prompt", "too long")));
}

TEST(IdSet, KnowsEachIdOnceItsBucketsHaveGrown) {
  IdSet ids;
  for (int i = 0; i < 30'000; ++i) ASSERT_TRUE(ids.insert(std::to_string(i)));
  for (int i = 0; i < 30'000; i += 7) ASSERT_FALSE(ids.insert(std::to_string(i)));
}

std::string line_for(std::int64_t row_number) {
  return output_line(label_of({row_number, "a"}), 200, {{"text", "é"}}, {{"seed", 1}}).dump() + '\n';
}

EarlierAnswers read_answers(const std::string& bytes) { return {TempFolder().write("out", bytes), Shard()}; }

TEST(EarlierAnswers, KeepsTheWholeLinesBeforeACut) {
  const std::int64_t far_row = std::int64_t{1} << 60;
  const std::string first = line_for(far_row);
  const std::string whole = first + line_for(2);
  for (std::size_t cut = 0; cut <= whole.size(); ++cut) {
    const std::size_t column = cut < first.size() ? cut : cut - first.size();
    if (column > kLineStart.size() && whole.find('\n', cut) > cut + 3 && cut % 11 != 0) continue;
    // After a kill, and an editor's save; after a power loss, with and without a later block.
    for (const std::string& tail : {""s, "\r\n\n"s, "\0\0\0"s, "\0\0\0:1}}\n"s + line_for(3)}) {
      const std::size_t reach = cut + (tail.starts_with('\0') ? 0 : 1);  // The line break may be missing.
      const int lines = (reach >= first.size()) + (reach >= whole.size());
      const EarlierAnswers answers = read_answers(whole.substr(0, cut) + tail);
      ASSERT_EQ(answers.answered(), lines) << cut;
      ASSERT_EQ(answers.lacks(far_row), lines < 1);
      ASSERT_EQ(answers.lacks(2), lines < 2);
      const std::size_t kept = std::array{std::size_t{0}, first.size(), whole.size()}[lines];
      const bool is_sound = cut <= kept && !tail.starts_with('\0');
      ASSERT_EQ(answers.sound_bytes(), is_sound ? cut + tail.size() : kept) << cut;
    }
  }
}

TEST(EarlierAnswers, TakesBackOnlyTheAnswerToARowThatWasCutShort) {
  const std::string first = line_for(1);
  const auto kept_with = [&](const char* rows, bool may_be_cut) {
    const RowLabel label = label_of({.number = 2, .text = "bc", .may_be_cut = may_be_cut});
    EarlierAnswers answers = read_answers(first + output_line(label, 200, {{"a", 1}}, Json::object()).dump());
    const TempFolder folder;
    BatchInput input(folder.write("in", rows), InputFormat::kText);
    answers.check_input(input);
    EXPECT_EQ(answers.lacks(2), answers.sound_bytes() == std::ssize(first));
    return answers.answered();
  };
  EXPECT_EQ(kept_with("a\nbcd\ne\n", true), 1);
  EXPECT_EQ(kept_with("a\nbc\ne\n", true), 2);
  EXPECT_THAT([&] { kept_with("a\nbxd\n", true); }, fails_with("another input"));
  EXPECT_THAT([&] { kept_with("a\nbcd\n", false); }, fails_with("another input"));
}

TEST(EarlierAnswers, ALineMayBeLongerThanARow) {
  const std::string line = line_for(1).insert(1, kMaxRowBytes, ' ');
  EXPECT_EQ(read_answers(line + "{").sound_bytes(), line.size());
}

TEST(EarlierAnswers, RefusesWhatNoCrashLeaves) {
  const std::string torn = line_for(2).substr(0, 50);
  const std::map<std::string, std::string> causes = {
      {"notes", "line 1 is not"},
      {"\0\0\0 ftypisom"s, "line 1 is not"},
      {R"({"custom_id": "a", "prompt": "a"})", "line 1 is not"},
      {R"({"id":"batch_req_abc","response":{"status_code":200,"body":{}}})", "line 1 is not"},
      {line_for(0), "line 1 is not"},
      {line_for(1) + "notes", "line 2 is not"},
      {line_for(1) + torn + '\n' + line_for(3), "line 2 is not"},
      {line_for(1) + torn + line_for(3) + line_for(4), "line 2 is not"},
      {line_for(1) + "\0\nnotes"s, "line 3 is not"},
      {"\0\n"s + line_for(1) + std::string(kMaxUnsyncedBytes, ' '), "line 1 is not"},
      {line_for(1) + line_for(1), "row 1 twice"},
  };
  for (const auto& refusal : causes) {
    EXPECT_THAT([&] { read_answers(refusal.first); }, fails_with("out: ", refusal.second));
  }
}

}  // namespace
}  // namespace quire::batch
