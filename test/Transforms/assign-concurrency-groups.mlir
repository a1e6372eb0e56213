// RUN: rlxc-opt %s --assign-concurrency-groups=target=metal | FileCheck %s
// RUN: rlxc-opt %s --assign-concurrency-groups=target=cuda | FileCheck %s --check-prefix=SERIAL

!buffer = !kernel.buffer<global>
func.func @copy(%from: !buffer, %to: !buffer) {
  kernel.prefetch %from : <global>
  %word = kernel.load cached %from align 4 : <global> -> i32
  kernel.store %word, %to align 4 : i32, <global>
  return
}

// CHECK: "first" {{.*}}concurrency_group = 1
// CHECK: "read after read" {{.*}}concurrency_group = 1
// CHECK: "read after write" {{.*}}concurrency_group = 2
// CHECK: "write after read" {{.*}}concurrency_group = 3
// CHECK: "write after write" {{.*}}concurrency_group = 4
// SERIAL-NOT: concurrency_group
plan.program "main" {} {
  %a = plan.buffer scratch "" <4>
  %b = plan.buffer scratch "" <4>
  %c = plan.buffer scratch "" <4>
  %d = plan.buffer scratch "" <4>
  plan.dispatch "first" @copy(%a, %b) grid <1>, <1>, <1> : !buffer, !buffer
  plan.dispatch "read after read" @copy(%a, %c) grid <1>, <1>, <1> : !buffer, !buffer
  plan.dispatch "read after write" @copy(%b, %d) grid <1>, <1>, <1> : !buffer, !buffer
  plan.dispatch "write after read" @copy(%a, %b) grid <1>, <1>, <1> : !buffer, !buffer
  plan.dispatch "write after write" @copy(%c, %b) grid <1>, <1>, <1> : !buffer, !buffer
}
