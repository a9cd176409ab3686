"""The kernels' sources, by the name of their image. nvcc and the simulator both compile them."""

KERNEL_SOURCES = {
    "allsum_image_" + path.partition("/")[2]: "//csrc/kernels:%s.cu" % path
    for path in ["control/gate", "control/probe", "control/skip", "exchange/pull_one_shot", "exchange/pull_parts", "exchange/pull_two_shot", "exchange/push_one_shot", "exchange/push_parts", "exchange/push_two_shot"]
}
