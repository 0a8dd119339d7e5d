"""Networks from pixels to feature maps. Stock layers only, so that plain Keras loads them."""
