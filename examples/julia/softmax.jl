# Computes the softmax of each column of a Julia array through Kiln's C API:  julia softmax.jl PREFIX/lib/libkiln.so

const libkiln = get(ARGS, 1, "libkiln")

# The structs and constants of kiln/c_api.h.
struct KilnArray
    data::Ptr{Cvoid}
    dtype::Int32
    rank::Int32
    shape::Ptr{Int64}
    strides::Ptr{Int64}
    place::Int32
    read_only::Int32
end

struct KilnArgument
    kind::Int32
    pointer::Ptr{Cvoid}
    integer::Int64
    real::Float64
end

struct KilnGrid
    blocks::NTuple{3,Int64}
    threads::NTuple{3,Int64}
    shared_bytes::Int64
end

const KILN_ARRAY, KILN_FLOAT32 = 0, 11

"Launches `kernel` on `arrays` without a copy. Kiln accepts arbitrary byte strides, including column-major ones."
function launch(kernel, blocks, threads, arrays::StridedArray{Float32}...)
    shapes = [collect(size(a)) for a in arrays]
    byte_strides = [collect(strides(a)) .* sizeof(Float32) for a in arrays]
    views = [KilnArray(pointer(a), KILN_FLOAT32, ndims(a), pointer(shape), pointer(array_strides), 0, 0)
             for (a, shape, array_strides) in zip(arrays, shapes, byte_strides)]
    arguments = [KilnArgument(KILN_ARRAY, pointer(views, i), 0, 0) for i in eachindex(views)]
    grid = KilnGrid((blocks, 1, 1), (threads, 1, 1), 0)
    status = GC.@preserve arrays shapes byte_strides views @ccall libkiln.kiln_launch(
        kernel::Ptr{Cvoid}, grid::Ref{KilnGrid}, arguments::Ptr{KilnArgument}, length(arguments)::Cint)::Cint
    status == 0 || error(unsafe_string(@ccall libkiln.kiln_last_error()::Cstring))
end

source = """
def column_softmax(x, y):
    j = kiln.block_idx() * kiln.block_dim() + kiln.thread_idx()
    if j < x.shape[1]:
        y[:, j] = kiln.exp(x[:, j] - kiln.max(x[:, j]))
        y[:, j] /= kiln.sum(y[:, j])
"""
kernel = @ccall libkiln.kiln_parse(source::Cstring, "column_softmax"::Cstring, C_NULL::Cstring)::Ptr{Cvoid}

x = randn(Float32, 19962, 1000)
y = similar(x)
run_softmax() = launch(kernel, cld(size(x, 2), 256), 256, x, y)
run_softmax()
seconds = minimum(@elapsed(run_softmax()) for _ in 1:5)
@ccall libkiln.kiln_release(kernel::Ptr{Cvoid})::Cvoid

e = exp.(Float64.(x) .- maximum(x; dims=1))
all(isapprox.(y, e ./ sum(e; dims=1); rtol=1e-5)) || error("the result differs from the reference")
println("column softmax 19962 x 1000: correct, $(round(1e3 * seconds; digits=1)) ms")
