/* Where the prebuilt 32-bit runner starts. Its C library uses NEON before main, so main is too late to check. */
#ifdef __arm__
__attribute__((naked, target("arm"))) void ap_entry(void) {
    __asm__("   ldr r1, [sp]\n"
            "   add r1, sp, r1, lsl #2\n"
            "   add r1, r1, #8\n" /* past argc, the arguments and their end */
            "1: ldr r2, [r1], #4\n"
            "   cmp r2, #0\n"
            "   bne 1b\n" /* past the environment */
            "2: ldm r1!, {r2, r3}\n"
            "   cmp r2, #16\n" /* AT_HWCAP, which Linux always gives */
            "   bne 2b\n"
            "   tst r3, #1 << 12\n" /* HWCAP_NEON */
            "   bne _start\n"
            "   mov r0, #2; adr r1, 3f; adr r2, 4f; sub r2, r2, r1; mov r7, #4; svc #0\n" /* write */
            "   mov r0, #4; mov r7, #1; svc #0\n"                               /* exit */
            "3: .ascii \"this CPU lacks instructions that every plan uses (NEON)\\n\"\n"
            "4: .balign 4\n");
}
#endif
