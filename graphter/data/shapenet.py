"""ShapeNet-Part's categories in the order of their labels, with their part ids."""

CATEGORY_PARTS = {
    "airplane": range(0, 4),
    "bag": range(4, 6),
    "cap": range(6, 8),
    "car": range(8, 12),
    "chair": range(12, 16),
    "earphone": range(16, 19),
    "guitar": range(19, 22),
    "knife": range(22, 24),
    "lamp": range(24, 28),
    "laptop": range(28, 30),
    "motorbike": range(30, 36),
    "mug": range(36, 38),
    "pistol": range(38, 41),
    "rocket": range(41, 44),
    "skateboard": range(44, 47),
    "table": range(47, 50),
}
