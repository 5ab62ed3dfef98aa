"""Brings a Pillow image into the form in which a person sees it."""

from PIL import Image, ImageOps


def upright_rgb(image: Image.Image) -> Image.Image:
    """Turned as its EXIF data says, with eight bits for each colour, and white behind what is transparent."""
    image = ImageOps.exif_transpose(image) or image
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip and not scale
        image = image.convert("I").point(lambda level: level / 257 + 0.5).convert("L")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
