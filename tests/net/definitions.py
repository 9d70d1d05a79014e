from google.protobuf import text_format

from hybridnet.formats import schema


def definition(text):
    return text_format.Parse(text, schema.NetParameter())


def classifier(outputs=4, last="fc", batch=2):
    return f"""
    name: "small"
    input: "data" input_shape {{ dim: {batch} dim: 3 dim: 8 dim: 8 }}
    layer {{ name: "conv" type: "Convolution" bottom: "data" top: "conv"
            convolution_param {{ num_output: 6 kernel_size: 3 weight_filler {{ type: "msra" }} }} }}
    layer {{ name: "relu" type: "ReLU" bottom: "conv" top: "conv" }}
    layer {{ name: "{last}" type: "InnerProduct" bottom: "conv" top: "fc"
            inner_product_param {{ num_output: {outputs} weight_filler {{ type: "xavier" }} }} }}
    layer {{ name: "prob" type: "Softmax" bottom: "fc" top: "prob" }}
    """
