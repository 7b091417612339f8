#include <map>

#include "batch/input.h"
#include "tests/support/fails_with.h"
#include "tests/support/temp_folder.h"

namespace quire::batch {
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
           "Prompt,v2 export,\nid,prompt,x\nq1,\"Hi, \"\"you\"\"; é\",\nq2,\"Two\n\nlines\",\n",
           "id,prompt\nq1,\"Hi, \"\"you\"\"; é\"\n\uFEFFID,Prompt,x\nq2,\"Two\n\nlines\"\n",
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

TEST(Table, ARowMayHoldTheNameOfAColumn) {
  EXPECT_EQ(read_table("prompt,type\nHello,prompt\nprompt,word\n"), (Records{{"", "Hello"}, {"", "prompt"}}));
  EXPECT_EQ(read_table("text,type\nHello,prompt\n", "text"), (Records{{"", "Hello"}}));
  EXPECT_EQ(read_table("prompt\nSort: quick,prompt,fast\n"), (Records{{"", "Sort: quick,prompt,fast"}}));
  EXPECT_EQ(read_table("Week 1,\nnote,prompt\na,b\n"), (Records{{"", "b"}}));
}

TEST(Table, ACellBetweenTabsMayHaveLines) {
  EXPECT_EQ(read_table("prompt\tid\n\"a\nb\"\t1\n"), (Records{{"1", "a\nb"}}));
  EXPECT_EQ(read_table("id\tprompt\tx\n1\t\"a\nb\"\tc\n"), (Records{{"1", "a\nb"}}));
  EXPECT_EQ(read_table("id\tprompt\n1\t\"def f():\n\tpass\"\n"), (Records{{"1", "def f():\n\tpass"}}));
}

TEST(Table, ABlankIdIsNoOtherRowsId) {
  EXPECT_EQ(read_table("id,prompt\n2,a\n\n,bb\n ,c\n"),
            (Records{{"2", "a"}, {"row-2", "bb"}, {"row-3", "c"}}));
}

TEST(Table, WithoutAColumnOfPromptsIsRefusedUnderAnyName) {
  const TempFolder folder;
  for (const char* bytes : {"question\tanswer\r\nWhy?\tBecause\r\n",
                            ",question,answer\n0,\"Why, then?\",So\n", "question,answer\nWhy?,So\n",
                            "The question;The answer\n\"Two\nlines\";So\n", "question\n\"Two\nlines\"\n",
                            "Week 1\nq\ta\nb\tc\nd\te\n", ",question\n0,\"1\n2\n3\n4\n5\n6\n7\n8\n9\"\n"}) {
    EXPECT_THAT([&] { BatchInput(folder.write("in.txt", bytes), InputFormat::kAuto).next(); },
                fails_with("--prompt-column", "--input-format text"))
        << bytes;
  }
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
      {"text,type\nHello there,prompt\nGeneral Kenobi,response\n", "whether line 2 is the header"},
      {",text,type\n0,Hello,prompt\n", "whether line 2 is the header"},
      {",text\n0,prompt\n", "whether line 2 is the header"},
      {"text;type\na,prompt,b;c\n", "whether line 2 is the header"},
      {"text\nHello\nprompt\nBye\n", "whether line 3 is the header"},
      {"text\nSort: quick,prompt,fast\n", "whether line 2 is the header"},
      {"prompt\nquick,prompt,fast\n", "whether line 2 is the header"},
      {"Prompt,v2,\nnote,prompt,x\n", "whether line 2 is the header"},
      {"Prompt,v2\nid,prompt\n1,a\n", "line 2 is a header with other columns"},
      {"id,prompt\n1,a\nprompt,id\nb,2\n", "line 3 is a header with other columns"},
      {"note,prompt\n1,a\nPrompt,Note\nb,2\n", "line 3 is a header with other columns"},
      {"prompt,id\na,1\nprompt;id\nb;2\n", "line 3 is a header with other columns"},
      {"id\tprompt\n1\t\"Hello\n2\tWorld\n\n3\tsize 5\"\n", "lines 2 to 5 could be one record"},
      {"id\tprompt\tx\n1\t\"Hello\ta\n2\tsize 5\"\n", "lines 2 to 3 could be one record"},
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
}  // namespace quire::batch
