/* What the Vulkan back end's files share. It needs no more than Vulkan 1.0. */
#ifndef EDGE_VULKAN_H
#define EDGE_VULKAN_H

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include "gpu.h"

#define VULKAN_CALLS(X)                                                                                              \
    X(DestroyInstance) X(EnumeratePhysicalDevices) X(GetPhysicalDeviceProperties) X(GetPhysicalDeviceFeatures)       \
    X(GetPhysicalDeviceMemoryProperties) X(GetPhysicalDeviceQueueFamilyProperties)                                   \
    X(EnumerateDeviceExtensionProperties) X(CreateDevice) X(DestroyDevice) X(GetDeviceQueue)                         \
    X(CreateDescriptorSetLayout) X(DestroyDescriptorSetLayout) X(CreatePipelineLayout) X(DestroyPipelineLayout)      \
    X(CreateCommandPool) X(DestroyCommandPool) X(ResetCommandPool) X(AllocateCommandBuffers) X(BeginCommandBuffer)   \
    X(EndCommandBuffer) X(CreateFence) X(DestroyFence) X(ResetFences) X(WaitForFences) X(QueueSubmit)                \
    X(CreateBuffer) X(DestroyBuffer) X(GetBufferMemoryRequirements) X(AllocateMemory) X(FreeMemory)                  \
    X(BindBufferMemory) X(MapMemory) X(FlushMappedMemoryRanges) X(InvalidateMappedMemoryRanges)                      \
    X(CreateDescriptorPool) X(DestroyDescriptorPool) X(AllocateDescriptorSets) X(UpdateDescriptorSets)               \
    X(CreateShaderModule) X(DestroyShaderModule) X(CreatePipelineCache) X(DestroyPipelineCache)                      \
    X(GetPipelineCacheData) X(CreateComputePipelines) X(DestroyPipeline) X(CmdBindPipeline) X(CmdBindDescriptorSets) \
    X(CmdPushConstants) X(CmdPipelineBarrier) X(CmdDispatch)

typedef struct {
    VkCommandPool pool;
    VkFence fence;
    VkCommandBuffer *commands; /* one for each submission */
    size_t made, sent;
    bool recording;
} vulkan_slot;

#define MEMBER(name) PFN_vk##name name;

typedef struct {
    edge_gpu gpu;
    VULKAN_CALLS(MEMBER)
    MEMBER(GetPhysicalDeviceProperties2) /* NULL with a loader for 1.0 */
    VkInstance instance;
    VkPhysicalDevice devices[GPU_DEVICES], physical;
    VkDevice device;
    VkQueue queue;
    VkDescriptorSetLayout set_layout; /* of one buffer, so that each has its set for life */
    VkPipelineLayout pipeline_layout;
    vulkan_slot slots[EDGE_GPU_SLOTS];
} vulkan;

bool vulkan_ok(vulkan *vk, VkResult result, const char *call);
#define CALL(name, ...) vulkan_ok(vk, vk->name(__VA_ARGS__), "vk" #name)
#define TYPE(name) .sType = VK_STRUCTURE_TYPE_##name

/* vulkan_device.c */
void vulkan_start(edge_gpu *gpu);
void vulkan_describe(edge_gpu *gpu, size_t device, edge_gpu_info *info);
void vulkan_open(edge_gpu *gpu, size_t device);
void vulkan_stop(edge_gpu *gpu);
uint32_t vulkan_memory_type(vulkan *vk, VkPhysicalDevice device, uint32_t allowed, VkMemoryPropertyFlags *flags);

#endif
