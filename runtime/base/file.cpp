#include "base/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <mutex>
#include <random>

namespace kbay::detail {
namespace {

[[noreturn]] void system_failure(int code = errno) {
  bad_file(std::generic_category().message(code));
}

}  // namespace

// Without O_NONBLOCK, opening a named pipe would block until it has a writer.
InputFile::InputFile(const std::string& path)
    : descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) system_failure();
  struct stat status{};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    bad_file("it is not a regular file");
  }
  size_ = status.st_size;
  constexpr std::string_view kPointer = "version https://git-lfs.";
  char start[kPointer.size()];
  if (pread(descriptor_, start, sizeof start, 0) == std::ssize(start) &&
      std::string_view(start, sizeof start) == kPointer) {
    close(descriptor_);
    bad_file("it is a Git LFS pointer, and not the file itself: run `git lfs pull`");
  }
}

InputFile::~InputFile() { close(descriptor_); }

void InputFile::read(std::int64_t offset, void* to, std::int64_t bytes) const {
  for (std::int64_t done = 0; done < bytes;) {
    const ssize_t got =
        pread(descriptor_, static_cast<char*>(to) + done, bytes - done, offset + done);
    if (got == 0) bad_file("it is cut short, at ", offset + done, " bytes");
    if (got < 0 && errno != EINTR) system_failure();
    done += std::max<ssize_t>(got, 0);
  }
}

MappedBytes::MappedBytes(const InputFile& file, std::int64_t start, std::int64_t bytes)
    : lead_(start % sysconf(_SC_PAGESIZE)),
      length_(lead_ + bytes),
      pages_(mmap(nullptr, length_, PROT_READ, MAP_PRIVATE, file.descriptor_, start - lead_)) {
  if (pages_ == MAP_FAILED) system_failure();
}

// Without a holder the pages are inaccessible, so that a reader cannot take zeros for the data.
MappedBytes::MappedBytes(std::shared_ptr<const InputFile> file, std::int64_t start,
                         std::int64_t bytes)
    : lead_(0),
      length_(bytes),
      pages_(mmap(nullptr, length_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)),
      copied_from_(std::move(file)),
      copied_start_(start) {
  if (pages_ == MAP_FAILED) system_failure();
  madvise(pages_, length_, MADV_HUGEPAGE);
}

MappedBytes::~MappedBytes() { munmap(pages_, length_); }

void MappedBytes::evict() const {
  if (!copied_from_) madvise(pages_, length_, MADV_DONTNEED);
}

void MappedBytes::add_holder() const {
  const std::scoped_lock lock(mutex_);
  if (holders_ == 0) {
    if (mprotect(pages_, length_, PROT_READ | PROT_WRITE) != 0) system_failure();
    copied_from_->read(copied_start_, pages_, length_);
  }
  ++holders_;
}

std::shared_ptr<const void> MappedBytes::hold() const {
  if (!copied_from_) return {};
  add_holder();
  return {pages_, [self = shared_from_this()](const void*) {
            const std::scoped_lock lock(self->mutex_);
            if (--self->holders_ > 0) return;
            madvise(self->pages_, self->length_, MADV_DONTNEED);
            mprotect(self->pages_, self->length_, PROT_NONE);
          }};
}

void MappedBytes::hold_forever() const {
  if (copied_from_) add_holder();
}

std::string read_whole_file(const std::string& path, std::int64_t most_bytes) {
  const InputFile file(path);
  if (file.size() > most_bytes)
    fail(ErrorCode::limit, "it is past the limit of ", most_bytes >> 20, " MiB");
  std::string text(file.size(), '\0');
  file.read(0, text.data(), file.size());
  return text;
}

void replace_file(const std::string& path, std::string_view contents) try {
  AtomicFile file(path);
  file.append(contents);
  file.commit();
} catch (const Error& error) {
  bad_file("cannot write '", path, "': ", error.what());
}

AtomicFile::AtomicFile(const std::string& path) {
  // Resolve symbolic links, so that the target is replaced and the link is kept.
  std::error_code problem;
  const std::filesystem::path target = std::filesystem::weakly_canonical(path, problem);
  if (problem) system_failure(problem.value());
  path_ = target.string();
  struct stat existing{};
  const bool replaces = stat(path_.c_str(), &existing) == 0;
  if (replaces && !S_ISREG(existing.st_mode)) bad_file("it is not a regular file");
  if (replaces && access(path_.c_str(), W_OK) != 0) system_failure();

  temporary_ = (target.parent_path() / cat(".kbay-", getpid(), "-", std::random_device()(), ".tmp"))
                   .string();
  // An O_TMPFILE has no name until commit, so a killed process leaves nothing behind. Not every
  // file system supports it.
  descriptor_ = open(target.parent_path().c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
  is_named_ = descriptor_ < 0 || access("/proc/self/fd", X_OK) != 0;
  if (is_named_) {
    close(descriptor_);
    descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  }
  if (descriptor_ < 0) system_failure();
  if (replaces) fchmod(descriptor_, existing.st_mode & 0777);
}

AtomicFile::~AtomicFile() {
  close(descriptor_);
  if (is_named_) unlink(temporary_.c_str());
}

void AtomicFile::write(std::int64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t put = pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (put < 0 && errno != EINTR) system_failure();
    bytes.remove_prefix(std::max<ssize_t>(put, 0));
    offset += std::max<ssize_t>(put, 0);
  }
  size_ = std::max(size_, offset);
}

void AtomicFile::commit() {
  if (fsync(descriptor_) != 0) system_failure();
  if (!is_named_ && linkat(AT_FDCWD, cat("/proc/self/fd/", descriptor_).c_str(), AT_FDCWD,
                           temporary_.c_str(), AT_SYMLINK_FOLLOW) != 0)
    system_failure();
  is_named_ = true;
  if (rename(temporary_.c_str(), path_.c_str()) != 0) system_failure();
  is_named_ = false;
}

}  // namespace kbay::detail
