"""Draw boxes round objects: those that an SSD finds, or the windows a classifier is surest of."""

import numpy as np
from PIL import Image, ImageDraw

import caffe

from classify import feed_photo
from samples import OUTPUT, class_name, parse_arguments


def detect_with_ssd(net, args, width, height):
    """Yield the score, class and (left, top, right, bottom) of each object."""
    feed_photo(net, args)
    for _, label, score, *box in net.forward()[net.outputs[0]][0, 0]:
        yield score, int(label), np.multiply(box, [width, height, width, height])


def detect_with_windows(args, width, height):
    """Yield the same for each class that wins some of a grid of windows, with their mean box."""
    windows = [
        np.array([top, left, top + side, left + side])
        for side in (min(width, height) * tenths // 10 for tenths in (9, 7, 5))
        for top in np.linspace(0, height - side, 4, dtype=int)
        for left in np.linspace(0, width - side, 5, dtype=int)
    ]
    settings = {"mean": np.array(args.mean), "input_scale": args.scale, "raw_scale": 255}
    detector = caffe.Detector(args.model, args.weights, channel_swap=(2, 1, 0), **settings)
    found = detector.detect_windows([(args.photo, windows)])
    scores = np.array([entry["prediction"].ravel() for entry in found])
    for label in np.unique(scores.argmax(axis=1)):
        top, left, bottom, right = np.average(windows, axis=0, weights=scores[:, label])
        yield scores[:, label].max(), label, (left, top, right, bottom)


args = parse_arguments(__doc__, photo="coffee.png")
photo = Image.fromarray(np.uint8(255 * caffe.io.load_image(args.photo) + 0.5))
net = caffe.Net(args.model, args.weights, caffe.TEST)
if net.layers[-1].type == "DetectionOutput":
    objects, least_score = detect_with_ssd(net, args, *photo.size), 0.5
else:
    objects, least_score = detect_with_windows(args, *photo.size), 0.9

pen = ImageDraw.Draw(photo)
for score, label, box in objects:
    if score >= least_score:
        caption, corners = f"{class_name(args.labels, label)} {score:.0%}", np.rint(box).astype(int)
        pen.rectangle(corners.tolist(), outline="lime", width=3)
        pen.text((corners[:2] + 6).tolist(), caption, fill="lime", font_size=16)
        print(caption, "at", corners.tolist())
photo.save(OUTPUT / "detections.png")
print(OUTPUT / "detections.png")
