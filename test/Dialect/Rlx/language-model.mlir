// RUN: rlxc-opt %s | rlxc-opt | FileCheck %s

// A one-layer model with tied embeddings, as the importers build it.
#tokens = #rlx.dim<tokens>
#outputs = #rlx.dim<outputs>
!x = tensor<?x256xf32, #tokens>
!heads = tensor<?x4x64xf32, #tokens>
!kvRows = tensor<?x128xf32, #tokens>
!kvHeads = tensor<?x2x64xf32, #tokens>
!angles = tensor<?x32xf32, #tokens>
!wide = tensor<?x512xf32, #tokens>
!last = tensor<?x256xf32, #outputs>
!logits = tensor<?x1000xf32, #outputs>

// CHECK-LABEL: func.func @main
func.func @main() {
  // CHECK: rlx.input "tokens" : tensor<?xi32, #tokens>
  %ids = rlx.input "tokens" : tensor<?xi32, #tokens>
  // CHECK: rlx.weight "token_embd.weight" as <gguf_q6_k> : tensor<1000x256xf32>
  %table = rlx.weight "token_embd.weight" as <gguf_q6_k> : tensor<1000x256xf32>
  %x = rlx.gather %table, %ids : (tensor<1000x256xf32>, tensor<?xi32, #tokens>) -> !x

  %positions = rlx.input "positions" : tensor<?xi32, #tokens>
  %float = rlx.cast %positions : tensor<?xi32, #tokens> to tensor<?xf32, #tokens>
  %column = rlx.reshape %float : tensor<?xf32, #tokens> to tensor<?x1xf32, #tokens>
  %frequencies = rlx.weight "rope.frequencies" as <f32> : tensor<32xf32>
  %angles = rlx.binary mul %column, %frequencies : (tensor<?x1xf32, #tokens>, tensor<32xf32>) -> !angles
  // CHECK: %[[COS:.*]] = rlx.activation cos
  %cos = rlx.activation cos %angles : !angles
  %sin = rlx.activation sin %angles : !angles

  %gamma0 = rlx.weight "blk.0.attn_norm.weight" as <f32> : tensor<256xf32>
  %n0 = rlx.rms_norm %x, %gamma0 eps 1.0e-5 : !x, tensor<256xf32>
  %wq = rlx.weight "blk.0.attn_q.weight" as <gguf_q4_k> : tensor<256x256xf32>
  %tq = rlx.transpose %wq {perm = array<i64: 1, 0>} : (tensor<256x256xf32>) -> tensor<256x256xf32>
  %q0 = rlx.matmul %n0, %tq : (!x, tensor<256x256xf32>) -> !x
  %bq = rlx.weight "blk.0.attn_q.bias" as <f32> : tensor<256xf32>
  %q1 = rlx.binary add %q0, %bq : (!x, tensor<256xf32>) -> !x
  %q2 = rlx.reshape %q1 : !x to !heads
  %gammaQ = rlx.weight "blk.0.attn_q_norm.weight" as <f32> : tensor<64xf32>
  %q3 = rlx.rms_norm %q2, %gammaQ eps 1.0e-5 : !heads, tensor<64xf32>
  // CHECK: %[[Q:.*]] = rlx.rope neox %{{.*}}, %[[COS]]
  %q = rlx.rope neox %q3, %cos, %sin : !heads, !angles
  %wk = rlx.weight "blk.0.attn_k.weight" as <gguf_q4_k> : tensor<128x256xf32>
  %tk = rlx.transpose %wk {perm = array<i64: 1, 0>} : (tensor<128x256xf32>) -> tensor<256x128xf32>
  %k0 = rlx.matmul %n0, %tk : (!x, tensor<256x128xf32>) -> !kvRows
  %k1 = rlx.reshape %k0 : !kvRows to !kvHeads
  %k = rlx.rope neox %k1, %cos, %sin : !kvHeads, !angles
  %wv = rlx.weight "blk.0.attn_v.weight" as <gguf_q6_k> : tensor<128x256xf32>
  %tv = rlx.transpose %wv {perm = array<i64: 1, 0>} : (tensor<128x256xf32>) -> tensor<256x128xf32>
  %v0 = rlx.matmul %n0, %tv : (!x, tensor<256x128xf32>) -> !kvRows
  %v = rlx.reshape %v0 : !kvRows to !kvHeads

  %state = rlx.state "blk.0.kv" : !rlx.kv_cache<heads 2, key 64, value 64, f16>
  // CHECK: %[[CACHE:.*]] = rlx.kv_store {{.*}} : !rlx.kv_cache<heads 2, key 64, value 64, f16>
  %cache = rlx.kv_store %state, %k, %v : !rlx.kv_cache<heads 2, key 64, value 64, f16>, !kvHeads, !kvHeads
  // CHECK: rlx.paged_attention %[[Q]], %[[CACHE]] scale 1.25{{0*}}e-01
  %a0 = rlx.paged_attention %q, %cache scale 0.125 : (!heads, !rlx.kv_cache<heads 2, key 64, value 64, f16>) -> !heads
  %a = rlx.reshape %a0 : !heads to !x
  %wo = rlx.weight "blk.0.attn_output.weight" as <gguf_q8_0> : tensor<256x256xf32>
  %to = rlx.transpose %wo {perm = array<i64: 1, 0>} : (tensor<256x256xf32>) -> tensor<256x256xf32>
  %o = rlx.matmul %a, %to : (!x, tensor<256x256xf32>) -> !x
  %x1 = rlx.binary add %x, %o : (!x, !x) -> !x

  %gamma1 = rlx.weight "blk.0.ffn_norm.weight" as <f32> : tensor<256xf32>
  %n1 = rlx.rms_norm %x1, %gamma1 eps 1.0e-5 : !x, tensor<256xf32>
  %wg = rlx.weight "blk.0.ffn_gate.weight" as <gguf_q4_k> : tensor<512x256xf32>
  %tg = rlx.transpose %wg {perm = array<i64: 1, 0>} : (tensor<512x256xf32>) -> tensor<256x512xf32>
  %g0 = rlx.matmul %n1, %tg : (!x, tensor<256x512xf32>) -> !wide
  %g = rlx.activation silu %g0 : !wide
  %wu = rlx.weight "blk.0.ffn_up.weight" as <gguf_q4_k> : tensor<512x256xf32>
  %tu = rlx.transpose %wu {perm = array<i64: 1, 0>} : (tensor<512x256xf32>) -> tensor<256x512xf32>
  %u = rlx.matmul %n1, %tu : (!x, tensor<256x512xf32>) -> !wide
  %h = rlx.binary mul %g, %u : (!wide, !wide) -> !wide
  %wd = rlx.weight "blk.0.ffn_down.weight" as <f16> : tensor<256x512xf32>
  %td = rlx.transpose %wd {perm = array<i64: 1, 0>} : (tensor<256x512xf32>) -> tensor<512x256xf32>
  %d = rlx.matmul %h, %td : (!wide, tensor<512x256xf32>) -> !x
  %x2 = rlx.binary add %x1, %d : (!x, !x) -> !x

  %rows = rlx.input "output_rows" : tensor<?xi32, #outputs>
  %last = rlx.gather %x2, %rows : (!x, tensor<?xi32, #outputs>) -> !last
  %gamma2 = rlx.weight "output_norm.weight" as <f32> : tensor<256xf32>
  %n2 = rlx.rms_norm %last, %gamma2 eps 1.0e-5 : !last, tensor<256xf32>
  %head = rlx.transpose %table {perm = array<i64: 1, 0>} : (tensor<1000x256xf32>) -> tensor<256x1000xf32>
  %logits = rlx.matmul %n2, %head : (!last, tensor<256x1000xf32>) -> !logits
  // CHECK: rlx.output "logits" %[[LOGITS:.*]] : tensor<?x1000xf32, #outputs>
  rlx.output "logits" %logits : !logits
  // CHECK: rlx.sample %[[LOGITS]]
  rlx.sample %logits : !logits
  return
}
