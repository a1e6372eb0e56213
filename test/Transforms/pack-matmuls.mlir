// RUN: rlxc-opt %S/../Dialect/Rlx/language-model.mlir --pack-matmuls | FileCheck %s \
// RUN:   --implicit-check-not=rlx.transpose --implicit-check-not=rlx.matmul

// A tied table is stored once, so the lookup reads panels too.
// CHECK: %[[TABLE:.*]] = rlx.weight "token_embd.weight" as <gguf_q6_k> in panels
// CHECK: rlx.gather %[[TABLE]]
// CHECK: rlx.weight "blk.0.attn_norm.weight" as <f32> :
// CHECK: rlx.dequant_matmul %{{.*}}, %[[TABLE]]
