// What the names of GGUF files say, by llama.cpp's conventions: Q8_0/Model-Q8_0-00001-of-00002.gguf is the
// first of two parts of the model with the tag Q8_0. Letter case counts in neither tags nor ".gguf".
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace quire {

bool has_gguf_extension(std::string_view name);

// All files of the model that this one belongs to, in order.
std::vector<std::string> gguf_parts(const std::string& name);

// The first part of each model among these files, sorted. Projectors for images, draft heads and importance
// matrices are no models.
std::vector<std::string> gguf_models(const std::vector<std::string>& files);

// Those whose own tag or file name this is.
std::vector<std::string> models_named(const std::vector<std::string>& models, std::string_view tag);

// The same, or if there are none, those that have the tag as other words of their names.
std::vector<std::string> models_matching(const std::vector<std::string>& models, std::string_view tag);

// The one that matches a tag, or the only one if the tag is empty. Fails with "SOURCE: ..." and the tags on
// offer.
std::string choose_gguf_model(const std::vector<std::string>& models, std::string_view tag,
                              std::string_view source);

}  // namespace quire
