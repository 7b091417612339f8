#include <map>

#include "cli/batch_input.h"
#include "tests/support/fails_with.h"
#include "tests/support/temp_folder.h"

namespace quire::cli {
namespace {

using Records = std::vector<std::pair<std::string, std::string>>;

// The id of each, and its prompt or fault.
Records read_table(const std::string& bytes, const std::optional<std::string>& column = {}) {
  const TempFolder folder;
  BatchInput input(folder.write("in.csv", bytes), InputFormat::kAuto, column);
  Records records;
  while (const auto row = input.next()) {
    const Cells& cells = row->cells.value();
    records.emplace_back(cells.custom_id, cells.fault.empty() ? cells.prompt : cells.fault);
  }
  EXPECT_EQ(input.count_rows(), records.size());
  return records;
}

TEST(Table, HowItWasSavedChangesNothing) {
  const Records wanted = {{"q1", "Hi, \"you\"; é"}, {"q2", "Two\n\nlines"}};
  for (const char* bytes : {
           "id,prompt\nq1,\"Hi, \"\"you\"\"; é\"\nq2,\"Two\n\nlines\"",
           "\uFEFFid,prompt\r\nq1,\"Hi, \"\"you\"\"; é\"\r\n,\r\n\r\nq2,\"Two\r\n\r\nlines\"\r\n",
           "sep=;\rPROMPT;Custom ID;id\r\"Hi, \"\"you\"\"; é\";q1;1\r\"Two\r\rlines\";q2;2\r",
           "\tid\tprompt\n0\tq1\tHi, \"you\"; é\n1\tq2\t\"Two\n\nlines\"\n",
           "Prompt,,\n,,\nid,prompt,\nq1,\"Hi, \"\"you\"\"; é\",\nq2,\"Two\n\nlines\",,\n",
           "For 5\" disks\n\"a\nnote\",id,prompt,b\n,q1,\"Hi, \"\"you\"\"; é\"\n,q2,\"Two\n\nlines\",x\n",
           "id | prompt\nq1 | Hi, \"you\"; é \nid | prompt\nq2 | \"Two\n\nlines\" \n",
       }) {
    EXPECT_EQ(read_table(bytes), wanted) << bytes;
  }
  EXPECT_EQ(read_table(""), Records());
}

TEST(Table, ACellKeepsItsText) {
  EXPECT_EQ(read_table("prompt\n a, b \n\"Hi,\" she said\n\"\"\n\"\"\"\"\nprompt\n"),
            (Records{{"", " a, b "}, {"", "\"Hi,\" she said"}, {"", "\""}, {"", "prompt"}}));
  EXPECT_EQ(read_table("prompt,Question\na,b\n", "question"), (Records{{"", "b"}}));
}

TEST(Table, ABadRecordSparesTheNext) {
  const Records records = read_table("id,prompt\na,Hello, world\nb,\nc,\"Hi\" you\n\nd\ne,fine\n");
  const auto has = [](const char* id, const char* text) {
    return testing::Pair(id, testing::StartsWith(text));
  };
  EXPECT_THAT(records, testing::ElementsAre(has("a", "line 2: it has 3 cells"), has("b", "line 3: its cell"),
                                            has("c", "line 4: text follows"), has("d", "line 6: its cell"),
                                            has("e", "fine")));
}

TEST(Table, RefusesWhatIsUnclear) {
  const std::map<std::string, std::string> causes = {
      {"Week 1\nid,question\n1,prompt\n", R"("id,question" has no column named "prompt")"},
      {"Once upon\na time\n", "--input-format text"},
      {"prompt,prompt\n", "several columns"},
      {"id,prompt\n1,\"open\n2,b\n", "within the quotes of a cell of line 2"},
      {"id,prompt\n1,\"open\n2,\"b\"\n", "on line 3 that closes a cell of line 2"},
      {"id,prompt\n1,caf\xE9\n", "line 2 is not UTF-8"},
      {"prompt" + std::string(kMaxColumns, ','), "more columns than the limit"},
      {"prompt\n\"a\n" + std::string(kMaxRowBytes, 'a'), "line 2 is longer than the limit"},
  };
  for (const auto& refusal : causes) {
    EXPECT_THAT([&] { read_table(refusal.first); }, fails_with("in.csv: ", refusal.second));
  }
}

}  // namespace
}  // namespace quire::cli
