// Models' files as they were when they were read. A later variant may need any weight again, so its
// bytes must outlast changes to the file, and yet not stay in memory beside their packed form.
#pragma once

#include <filesystem>
#include <string>

#include "base/os/file.h"

namespace subito {

/// A small file is held in memory, and a large one as a mapped copy. Equal contents are held once
/// in a process. Throws `NoSuchFile` with the system's reason.
SharedBytes snapshot_of_file(const std::filesystem::path& path);
SharedBytes snapshot_of_bytes(std::string_view bytes);

/// A name that no other bytes ever get: their place in a snapshot, which takes no reading, or else
/// their fingerprint.
std::string identity_of_bytes(const void* data, size_t size);

/// Says that some bytes will not be read again soon. If they lie in a mapped copy, their pages stop
/// counting as the process's memory until they are.
void evict_if_mapped(const void* data, size_t size);

}  // namespace subito
