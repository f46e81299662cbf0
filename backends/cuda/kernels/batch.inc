
// The kernel above has become `run_member`. Each block finds its member, and runs that.

typedef struct {
  Arguments arguments;
  char* buffer[kBuffers];
} Member;

typedef struct {
  u64 count;
  u32 first_block[kCapacity];
  Member member[kCapacity];
} Batch;

KERNEL ENTRY(BY_VALUE(Batch) batch) {
  int found = 0;
  NO_UNROLL for (int end = (int)batch.count; end - found > 1;) {
    const int middle = (found + end) / 2;
    if (batch.first_block[middle] <= BLOCK) {
      found = middle;
    } else {
      end = middle;
    }
  }
  const Member& member = batch.member[found];
  run_member(BLOCK - batch.first_block[found], member.arguments, MEMBER_BUFFERS);
}
