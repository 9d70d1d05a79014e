"""Which fork of Caffe a layer type or a field comes from, for those that hybridnet does not run."""

_NAMES_BY_FORK = {
    "SSD's fork (weiliu89/caffe)": (
        "AnnotatedData annotated_data_param MultiBoxLoss multibox_loss_param DetectionEvaluate "
        "detection_evaluate_param resize_param emit_constraint distort_param expand_param"
    ),
    "the video forks (weiliu89/caffe, yjxiong/caffe)": "VideoData video_data_param",
    "R-FCN's fork (daijifeng001/caffe-rfcn)": (
        "BoxAnnotatorOHEM box_annotator_ohem_param SmoothL1LossOHEM SoftmaxWithLossOHEM "
        "pre_fixed_normalizer PRE_FIXED"
    ),
    "SegNet's fork (alexgkendall/caffe-segnet)": "DenseImageData dense_image_data_param",
    "PSPNet's fork (hszhao/PSPNet)": (
        "SegAccuracy seg_accuracy_param MatWrite mat_write_param DenseCRF dense_crf_param "
        "DomainTransform domain_transform_param"
    ),
    "the YOLO forks (such as eric612/MobileNet-YOLO)": (
        "Reorg reorg_param RegionLoss region_loss_param YoloDetectionOutput "
        "yolo_detection_output_param Yolov3DetectionOutput yolov3_detection_output_param"
    ),
    "the text-recognition forks (such as caffe_ocr and TextBoxes++)": (
        "Lstm lstm_param Reverse reverse_param WarpCTCLoss ctc_loss_param"
    ),
    "the face-recognition fork caffe-face": "CenterLoss center_loss_param",
    "waifu2x's fork (lltcggie/caffe)": "CropCenter crop_center_param",
    "happynear/caffe-windows": "normalize_param",
    "Intel's fork": "quantization_param avg_include_pad",
    "NVIDIA's fork": "scale_bias",
}
_FORKS = {name: fork for fork, names in _NAMES_BY_FORK.items() for name in names.split()}


def fork_hint(name: str) -> str:
    """Return a sentence, with a leading space, that names the fork with this name; or nothing."""
    return f" It comes from {_FORKS[name]}, and is not supported." if name in _FORKS else ""
