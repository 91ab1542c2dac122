// Empty on purpose: toolchain/precompiled.py compiles this, with an -include for each header.
