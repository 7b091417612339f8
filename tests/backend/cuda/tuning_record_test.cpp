#include "backend/cuda/tuning_record.h"

#include <gtest/gtest.h>

#include "base/files.h"
#include "tests/support/temp_folder.h"

namespace quire::cuda {
namespace {

class TuningRecords : public testing::Test {
 protected:
  void save(const std::string& key, const std::string& value) const {
    TuningRecord record(path);
    record.set(key, value);
    record.save();
  }

  TempFolder folder;
  std::filesystem::path path = std::filesystem::path(folder.path()) / "record";
};

TEST_F(TuningRecords, KeepWhatTwoEnginesFoundAtTheSameTime) {
  save("old", "1");
  TuningRecord first(path);
  first.set("first", "a; b");
  first.set("old", "2");
  save("second", "c");
  first.save();
  const TuningRecord both(path);
  EXPECT_EQ(both.find("first"), "a; b");
  EXPECT_EQ(both.find("second"), "c");
  EXPECT_EQ(both.find("old"), "2");
  EXPECT_EQ(both.find("third"), std::nullopt);
}

TEST_F(TuningRecords, CountAsEmptyWithAnyByteChangedOrCutOff) {
  save("key", "value");
  const std::string whole = read_file(path);
  for (std::size_t at = 0; at < whole.size(); ++at) {
    std::string changed = whole;
    changed[at] ^= 1;
    for (const std::string& text : {changed, whole.substr(0, at)}) {
      folder.write("record", text);
      EXPECT_EQ(TuningRecord(path).find("key"), std::nullopt) << text;
    }
  }
  save("key", "again");
  EXPECT_EQ(TuningRecord(path).find("key"), "again");
}

TEST_F(TuningRecords, LeaveNothingBehindIfTheyCannotBeWritten) {
  std::filesystem::create_directory(path);
  save("key", "value");
  EXPECT_EQ(TuningRecord(path).find("key"), std::nullopt);
  EXPECT_EQ(std::ranges::distance(std::filesystem::directory_iterator(folder.path())), 1);
}

}  // namespace
}  // namespace quire::cuda
