; Each thread adds its word to output[0], and keeps the sum before it in output[1 + thread].
; LLVM's atomic optimizer turns that into a DPP scan and one atomic for each wave.
target triple = "amdgcn-amd-amdhsa"

define amdgpu_kernel void @atomic_scan(ptr addrspace(4) byref({ ptr, ptr, i32 }) %params) {
  %input = load ptr addrspace(1), ptr addrspace(4) %params
  %output_field = getelementptr ptr, ptr addrspace(4) %params, i64 1
  %output = load ptr addrspace(1), ptr addrspace(4) %output_field
  %thread = call i32 @llvm.amdgcn.workitem.id.x()
  %from = getelementptr i32, ptr addrspace(1) %input, i32 %thread
  %word = load i32, ptr addrspace(1) %from
  %before = atomicrmw add ptr addrspace(1) %output, i32 %word syncscope("agent") monotonic
  %slot = add i32 %thread, 1
  %to = getelementptr i32, ptr addrspace(1) %output, i32 %slot
  store i32 %before, ptr addrspace(1) %to
  ret void
}
