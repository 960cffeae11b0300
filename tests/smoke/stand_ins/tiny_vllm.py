"""As much of `vllm.platforms` as its probe uses. A test appends lines that spoil it."""

MEMORY = 2**35


class UnspecifiedPlatform:
    def is_tpu(self):
        return False


class TpuPlatform:
    def is_tpu(self):
        return True

    def mem_get_info(self):
        return MEMORY, MEMORY


current_platform = TpuPlatform()
