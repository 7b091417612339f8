#include "api/media.h"

#include <map>

namespace quire::api {

std::string note_of_media(const Field& type, bool is_under_way) {
  static const std::map<std::string, std::string_view> nouns = {
      {"image", "An image"},          {"image_url", "An image"},    {"input_image", "An image"},
      {"input_audio", "A recording"}, {"audio_url", "A recording"}, {"input_video", "A video"},
      {"video_url", "A video"},       {"document", "A file"},       {"file", "A file"},
      {"input_file", "A file"}};
  const auto noun = nouns.find(type.as<std::string>());
  type.expect(is_under_way && noun != nouns.end(), "a kind of text, as the model reads nothing else");
  return fmt::format("[{} was left out here, because you can read only text.]", noun->second);
}

}  // namespace quire::api
