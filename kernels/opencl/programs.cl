// The back end's own kernels. cl_device.cc defines T as float or double, LANES as how many of them
// fill 64 bytes, and the op codes from its enums. Sums are taken in the same order as on the CPU.
#pragma OPENCL FP_CONTRACT OFF
#if LANES == 8
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

// The minimum of two values. It is NaN if either is, and takes -0 to be below +0.
T smaller(T a, T b) { return isnan(a) || a < b || (a == b && signbit(a)) ? a : b; }
T larger(T a, T b) { return -smaller(-a, -b); }

// An operand with a stride of 0 is one value, repeated.
kernel void elementwise(int op, long count, global const T* a, int a_stride, global const T* b,
                        int b_stride, global T* y) {
  const long i = get_global_id(0);
  if (i >= count) return;
  const T p = a[i * a_stride];
  const T q = b[i * b_stride];
  y[i] = op == ADD        ? p + q
         : op == SUBTRACT ? p - q
         : op == PAIR_MIN ? smaller(p, q)
         : op == PAIR_MAX ? larger(p, q)
                          : p * q;
}

kernel void mark(long count, global const T* a, global const T* b, T threshold, global uchar* y) {
  const long i = get_global_id(0);
  if (i < count) y[i] = (a[i] > threshold) != (b[i] > threshold);
}

T sum_of(global const T* a, int length, bool squares) {
  T lanes[LANES];
  for (int lane = 0; lane < LANES; ++lane) lanes[lane] = 0;
  for (int first = 0; first < length; first += LANES) {
    for (int lane = 0; lane < LANES; ++lane) {
      const T value = first + lane < length ? a[first + lane] : 0;
      lanes[lane] += squares ? value * value : value;
    }
  }
  for (int width = LANES / 2; width > 0; width /= 2) {
    for (int lane = 0; lane < width; ++lane) lanes[lane] += lanes[lane + width];
  }
  return lanes[0];
}

// The index of the first NaN, or else of the first of the largest values.
long argmax_of(global const T* a, long length) {
  long best = 0;
  T most = a[0];
  for (long i = 1; i < length && !isnan(most); ++i) {
    if (a[i] <= most) continue;
    most = a[i];
    best = i;
  }
  return best;
}

// Each work item reduces one piece of one row. A count writes only `numbers`, an argmax writes both
// arrays, and the other ops write only `values`.
kernel void fold_pieces(int op, long items, long row_length, global const T* a, global const T* b,
                        T threshold, global T* values, global long* numbers) {
  const long item = get_global_id(0);
  if (item >= items) return;
  const long pieces = (row_length + PIECE - 1) / PIECE;
  const long start = item % pieces * PIECE;
  const long first = item / pieces * row_length + start;
  const int length = min((long)PIECE, row_length - start);
  a += first;
  if (op == SUM || op == SUM_SQUARES) {
    values[item] = sum_of(a, length, op == SUM_SQUARES);
  } else if (op == ERROR_COUNT) {
    int count = 0;
    for (int i = 0; i < length; ++i) count += (a[i] > threshold) != (b[first + i] > threshold);
    numbers[item] = count;
  } else if (op == ARGMAX) {
    const long best = argmax_of(a, length);
    values[item] = a[best];
    numbers[item] = start + best;
  } else {
    T value = a[0];
    for (int i = 1; i < length; ++i) value = op == ROW_MIN ? smaller(value, a[i]) : larger(value, a[i]);
    values[item] = value;
  }
}

// Each work item joins the pieces' results for one row of a count or an argmax.
kernel void join_numbers(int op, long rows, long pieces, global const T* values,
                         global const long* numbers, global long* y) {
  const long row = get_global_id(0);
  if (row >= rows) return;
  numbers += row * pieces;
  long count = 0;
  for (long i = 0; op == ERROR_COUNT && i < pieces; ++i) count += numbers[i];
  y[row] = op == ARGMAX ? numbers[argmax_of(values + row * pieces, pieces)] : count;
}

#if LANES == 16
kernel void repeat_row(long count, long length, global const float* row, global float* y) {
  const long i = get_global_id(0);
  if (i < count) y[i] = row[i % length];
}

// A plain matrix product, for shapes that do not suit CLBlast. Each work item computes one output,
// from `first` up to `end`.
kernel void multiply(long first, long end, long rows, long depth, long columns, int transpose_a,
                     int transpose_b, int adds, global const float* a, global const float* b,
                     global float* y) {
  const long i = first + get_global_id(0);
  if (i >= end) return;
  const long matrix = i / columns / rows;
  a += matrix * rows * depth + i / columns % rows * (transpose_a ? 1 : depth);
  b += matrix * depth * columns + i % columns * (transpose_b ? depth : 1);
  float sum = adds ? y[i] : 0;
  for (long k = 0; k < depth; ++k)
    sum = fma(a[k * (transpose_a ? rows : 1)], b[k * (transpose_b ? 1 : columns)], sum);
  y[i] = sum;
}

// A head's scan. Each work item scores one row for one query. Neighbouring items share a row, so
// that it is fetched once.
kernel void scan(int dtype, long rows, long chunks, long queries, global const void* weights,
                 global const float* bias, global const float* x, global float* scores, long stride) {
  const long row = get_global_id(0) / queries;
  const long query = get_global_id(0) % queries;
  if (row >= rows) return;
  float16 sums = 0;
  for (long chunk = 0; chunk < chunks; ++chunk) {
    const long at = row * chunks + chunk;
    const float16 w =
        dtype == F32   ? vload16(at, (global const float*)weights)
        : dtype == F16 ? vload_half16(at, (global const half*)weights)
                       : as_float16(convert_uint16(vload16(at, (global const ushort*)weights)) << 16);
    sums = fma(w, vload16(query * chunks + chunk, x), sums);
  }
  const float8 eight = sums.lo + sums.hi;
  const float4 four = eight.lo + eight.hi;
  const float2 two = four.lo + four.hi;
  scores[query * stride + row] = (two.lo + two.hi) + bias[row];
}
#endif
