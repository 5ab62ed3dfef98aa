"""From a model's name to a packed file that fits in memory: find, download, estimate, pack and remove.

Whatever loads, pulls or shows a model takes the same steps. Each hands its result to the next:

    files = locate(name, quant)              # locate.py; it also reads the description, when one is needed
    verdict = check_fit(files, requested)    # verdict.py
    packed = pack(files, tokenizer)          # prepare.py
    drop_download(files, packed, asked)      # drop.py; on request

A name may be a short one (catalogue.py), one in Ollama's store (ollama.py), a hub name or a path.

`with_engine`, in engine_choice.py, decides whether the later steps are the native engine's or llama.cpp's.
"""
