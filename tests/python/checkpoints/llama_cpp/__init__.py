"""llama.cpp's own programs judge the GGUF files."""
