"""Write a quantized copy of a model: `python quantize.py WEIGHTS_FOLDER TARGET_FOLDER`.

This runs as a process of its own. It needs much more memory than the copy will, and that way the
memory is given back, and a machine that runs out of it loses only this process.
"""

import shutil
import sys
from pathlib import Path


def quantize(weights: Path, target: Path) -> None:
    import mistralrs

    model = mistralrs.Which.Plain(
        model_id=str(weights),
        write_uqff=str(target / "model.uqff"),
        dtype=mistralrs.ModelDType.BF16,  # Weights come in this type, and any other needs a copy.
    )
    mistralrs.Runner(which=model, in_situ_quant="Q4K", token_source="none")
    for template in weights.glob("*.jinja"):
        shutil.copy(template, target)


if __name__ == "__main__":
    quantize(Path(sys.argv[1]), Path(sys.argv[2]))
