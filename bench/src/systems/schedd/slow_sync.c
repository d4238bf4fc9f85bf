// Preloaded into a node, it makes each sync take BENCH_SYNC_DELAY_US longer, as a slower disk would.
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static int slowly(long call, int descriptor) {
    usleep(atoi(getenv("BENCH_SYNC_DELAY_US")));
    return syscall(call, descriptor);
}

int fsync(int descriptor) { return slowly(SYS_fsync, descriptor); }

int fdatasync(int descriptor) { return slowly(SYS_fdatasync, descriptor); }
