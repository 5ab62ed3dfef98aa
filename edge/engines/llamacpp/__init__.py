"""llama.cpp behind the engine protocol. Importing a module of this package needs the extra `llamacpp`."""
