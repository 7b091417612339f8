// Picks one of the GGUF models in a folder or a repository, and fetches it.
#pragma once

#include <optional>
#include <vector>

#include "hub/hub.h"
#include "hub/repository.h"

namespace quire {

// Those in the folder and in its subfolders, but no deeper.
std::vector<std::string> files_in(const std::filesystem::path& folder);

// Whether these files have a GGUF model, and no other that would serve.
bool calls_for_gguf(const std::vector<std::string>& files, bool with_weights);

// Here and below, the tag may be empty. The result is the model's first file.
std::optional<std::filesystem::path> find_cached_gguf(const Repository& repository, const std::string& tag);

// Calls `check` on copies of the files that have only their headers, before it fetches the rest.
std::filesystem::path download_gguf(Repository& repository, const RemoteListing& listing,
                                    const std::string& tag, const ModelCheck& check);

}  // namespace quire
