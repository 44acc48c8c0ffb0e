"""Print an image's most likely classes: python samples/one_image.py IMAGE"""

import sys

import dualview

with dualview.load() as classifier:
    result = classifier(dualview.read_image(sys.argv[1]), color="rgb")

for candidate in result.top:
    print(f"{candidate.confidence:6.1%}  {candidate.label}")
