"""`make platforms`: runs our files on emulated Arm CPUs, in WebAssembly and on old runtimes."""
