/* Preloaded into Bochs by scripts/bochs. Version 2.7 rounds a tie in VCVTPS2PH away from zero,
 * where CPUs round it to even. This points its conversion at the host CPU's, so that the tests run
 * on the library as it ships. Other rounding modes and the exception flags, unused here, are not
 * kept. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <immintrin.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

__attribute__((target("f16c"))) static uint16_t nearest_f16(uint32_t bits) {
  const __m128 value = _mm_castsi128_ps(_mm_cvtsi32_si128((int)bits));
  return (uint16_t)_mm_cvtsi128_si32(_mm_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}

__attribute__((constructor)) static void replace_conversion(void) {
  unsigned char* entry = dlsym(RTLD_DEFAULT, "_Z18float32_to_float16jR14float_status_t");
  if (entry == NULL) return; /* Not Bochs, or a version with other arithmetic. */

  unsigned char jump[12] = {0x48, 0xB8, [10] = 0xFF, 0xE0}; /* mov rax, target; jmp rax */
  const uintptr_t target = (uintptr_t)nearest_f16;
  memcpy(jump + 2, &target, sizeof(target));
  const size_t offset = (uintptr_t)entry % (size_t)sysconf(_SC_PAGESIZE);
  if (mprotect(entry - offset, offset + sizeof(jump), PROT_READ | PROT_WRITE | PROT_EXEC) == 0) {
    memcpy(entry, jump, sizeof(jump));
  }
}
