"""Videos with the running option marked."""

from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from torchrl_options.analysis.style import color
from torchrl_options.errors import UsageError, install_hint

SMALLEST_WIDTH, BANNER_HEIGHT, FRAMES_PER_SECOND = 400, 40, 20


def mark_option(picture: np.ndarray, option: int, name: str = "") -> np.ndarray:
    """The picture, enlarged, under a banner with the option's colour, and its name or number."""
    height, width, _ = picture.shape
    zoom = -(-SMALLEST_WIDTH // width)
    image = Image.fromarray(picture).resize((zoom * width, zoom * height), Image.Resampling.NEAREST)
    frame = Image.new("RGB", (image.width, image.height + BANNER_HEIGHT), color(option))
    frame.paste(image, (0, BANNER_HEIGHT))
    draw, label = ImageDraw.Draw(frame), name if name and not name.isdigit() else f"option {option}"
    draw.text((10, 6), label, "white", font_size=24, stroke_width=2, stroke_fill="black")
    return np.asarray(frame)


def write_video(path: Path, steps: Iterable[tuple[np.ndarray, int, str]]) -> None:
    """Write pictures, each with its option and that one's name, as an MP4 file."""
    if find_spec("imageio_ffmpeg") is None:
        raise UsageError(f"Videos need FFmpeg. {install_hint('video')}")
    import imageio

    with imageio.get_writer(path, fps=FRAMES_PER_SECOND, macro_block_size=2) as writer:
        for step in steps:
            writer.append_data(mark_option(*step))
