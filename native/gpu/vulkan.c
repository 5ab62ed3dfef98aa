/* The Vulkan back end's buffers, kernels and commands. */
#include "vulkan.h"

#include <stdlib.h>

typedef struct {
    edge_gpu_buffer buffer;
    VkBuffer handle;
    VkDeviceMemory memory;
    VkMemoryPropertyFlags flags;
    void *address; /* it stays mapped; `map` and `unmap` only keep the CPU's caches right */
    VkDescriptorPool pool;
    VkDescriptorSet set;
} vulkan_buffer;

typedef struct {
    edge_gpu_kernel kernel;
    VkPipelineCache cache;
    VkPipeline pipeline;
} vulkan_kernel;

static bool allocate(vulkan *vk, vulkan_buffer *buffer)
{
    VkMemoryRequirements needs;
    vk->GetBufferMemoryRequirements(vk->device, buffer->handle, &needs);
    const VkMemoryAllocateInfo memory = {
        TYPE(MEMORY_ALLOCATE_INFO), .allocationSize = needs.size,
        .memoryTypeIndex = vulkan_memory_type(vk, vk->physical, needs.memoryTypeBits, &buffer->flags)};
    if (memory.memoryTypeIndex == VK_MAX_MEMORY_TYPES)
        gpu_fail(&vk->gpu, "the device has no memory that the CPU can see");
    return gpu_sound(&vk->gpu) && CALL(AllocateMemory, vk->device, &memory, NULL, &buffer->memory) &&
           CALL(BindBufferMemory, vk->device, buffer->handle, buffer->memory, 0) &&
           CALL(MapMemory, vk->device, buffer->memory, 0, VK_WHOLE_SIZE, 0, &buffer->address);
}

static void make_buffer(edge_gpu *gpu, edge_gpu_buffer *base)
{
    vulkan *vk = (vulkan *)gpu;
    vulkan_buffer *buffer = (vulkan_buffer *)base;
    const VkBufferCreateInfo handle = {TYPE(BUFFER_CREATE_INFO), .size = base->bytes,
                                       .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT};
    const VkDescriptorPoolCreateInfo pool = {TYPE(DESCRIPTOR_POOL_CREATE_INFO), .maxSets = 1, .poolSizeCount = 1,
                                             .pPoolSizes = &(VkDescriptorPoolSize){VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1}};
    if (!CALL(CreateBuffer, vk->device, &handle, NULL, &buffer->handle) || !allocate(vk, buffer) ||
        !CALL(CreateDescriptorPool, vk->device, &pool, NULL, &buffer->pool))
        return;
    const VkDescriptorSetAllocateInfo set = {TYPE(DESCRIPTOR_SET_ALLOCATE_INFO), .descriptorPool = buffer->pool,
                                             .descriptorSetCount = 1, .pSetLayouts = &vk->set_layout};
    if (!CALL(AllocateDescriptorSets, vk->device, &set, &buffer->set))
        return;
    const VkWriteDescriptorSet write = {TYPE(WRITE_DESCRIPTOR_SET), .dstSet = buffer->set, .descriptorCount = 1,
                                        .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                                        .pBufferInfo = &(VkDescriptorBufferInfo){buffer->handle, 0, VK_WHOLE_SIZE}};
    vk->UpdateDescriptorSets(vk->device, 1, &write, 0, NULL);
}

static VkMappedMemoryRange whole(const vulkan_buffer *buffer)
{
    return (VkMappedMemoryRange){TYPE(MAPPED_MEMORY_RANGE), .memory = buffer->memory, .size = VK_WHOLE_SIZE};
}

static void *map(edge_gpu *gpu, edge_gpu_buffer *base)
{
    vulkan *vk = (vulkan *)gpu;
    const vulkan_buffer *buffer = (vulkan_buffer *)base;
    const VkMappedMemoryRange range = whole(buffer);
    if (!(buffer->flags & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT))
        CALL(InvalidateMappedMemoryRanges, vk->device, 1, &range);
    return (char *)buffer->address + base->start;
}

static void unmap(edge_gpu *gpu, edge_gpu_buffer *base)
{
    vulkan *vk = (vulkan *)gpu;
    const vulkan_buffer *buffer = (vulkan_buffer *)base;
    const VkMappedMemoryRange range = whole(buffer);
    if (base->writable && !(buffer->flags & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT))
        CALL(FlushMappedMemoryRanges, vk->device, 1, &range);
}

static void free_buffer(edge_gpu *gpu, edge_gpu_buffer *base)
{
    vulkan *vk = (vulkan *)gpu;
    vulkan_buffer *buffer = (vulkan_buffer *)base;
    vk->DestroyDescriptorPool(vk->device, buffer->pool, NULL);
    vk->DestroyBuffer(vk->device, buffer->handle, NULL);
    vk->FreeMemory(vk->device, buffer->memory, NULL);
}

static void make_kernel(edge_gpu *gpu, edge_gpu_kernel *base, const gpu_source *source)
{
    vulkan *vk = (vulkan *)gpu;
    vulkan_kernel *kernel = (vulkan_kernel *)base;
    VkSpecializationMapEntry entries[CONSTANT_COUNT];
    for (uint32_t id = 0; id < CONSTANT_COUNT; id++)
        entries[id] = (VkSpecializationMapEntry){id, id * (uint32_t)sizeof(uint32_t), sizeof(uint32_t)};
    const VkSpecializationInfo constants = {CONSTANT_COUNT, entries, sizeof source->constants, source->constants};
    const VkPipelineCacheCreateInfo cache = {TYPE(PIPELINE_CACHE_CREATE_INFO), .initialDataSize = source->saved_bytes,
                                             .pInitialData = source->saved};
    const VkShaderModuleCreateInfo module = {TYPE(SHADER_MODULE_CREATE_INFO), .codeSize = source->code_bytes,
                                             .pCode = source->code};
    VkComputePipelineCreateInfo pipeline = {
        TYPE(COMPUTE_PIPELINE_CREATE_INFO), .layout = vk->pipeline_layout,
        .stage = {TYPE(PIPELINE_SHADER_STAGE_CREATE_INFO), .stage = VK_SHADER_STAGE_COMPUTE_BIT, .pName = "main",
                  .pSpecializationInfo = &constants}};
    if (CALL(CreatePipelineCache, vk->device, &cache, NULL, &kernel->cache) &&
        CALL(CreateShaderModule, vk->device, &module, NULL, &pipeline.stage.module)) {
        CALL(CreateComputePipelines, vk->device, kernel->cache, 1, &pipeline, NULL, &kernel->pipeline);
        vk->DestroyShaderModule(vk->device, pipeline.stage.module, NULL);
    }
}

static size_t save_kernel(edge_gpu *gpu, edge_gpu_kernel *kernel, void *saved, size_t room)
{
    vulkan *vk = (vulkan *)gpu;
    return vk->GetPipelineCacheData(vk->device, ((vulkan_kernel *)kernel)->cache, &room, saved) == VK_SUCCESS ? room : 0;
}

static void free_kernel(edge_gpu *gpu, edge_gpu_kernel *kernel)
{
    vulkan *vk = (vulkan *)gpu;
    vk->DestroyPipeline(vk->device, ((vulkan_kernel *)kernel)->pipeline, NULL);
    vk->DestroyPipelineCache(vk->device, ((vulkan_kernel *)kernel)->cache, NULL);
}

/* The command buffer of the slot's next submission, or NULL. */
static VkCommandBuffer recording(vulkan *vk, vulkan_slot *slot)
{
    if (slot->sent == slot->made) {
        VkCommandBuffer *more = realloc(slot->commands, (slot->made + 1) * sizeof *more);
        const VkCommandBufferAllocateInfo one = {TYPE(COMMAND_BUFFER_ALLOCATE_INFO), .commandPool = slot->pool,
                                                 .commandBufferCount = 1};
        slot->commands = more ? more : slot->commands;
        if (!vulkan_ok(vk, more ? VK_SUCCESS : VK_ERROR_OUT_OF_HOST_MEMORY, "realloc") ||
            !CALL(AllocateCommandBuffers, vk->device, &one, &more[slot->made]))
            return NULL;
        slot->made++;
    }
    const VkCommandBufferBeginInfo once = {TYPE(COMMAND_BUFFER_BEGIN_INFO),
                                           .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
    slot->recording = slot->recording || CALL(BeginCommandBuffer, slot->commands[slot->sent], &once);
    return slot->recording ? slot->commands[slot->sent] : NULL;
}

static void barrier(vulkan *vk, VkCommandBuffer commands, VkPipelineStageFlags reader, VkAccessFlags access)
{
    const VkMemoryBarrier memory = {TYPE(MEMORY_BARRIER), .srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT,
                                    .dstAccessMask = access};
    vk->CmdPipelineBarrier(commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, reader, 0, 1, &memory, 0, NULL, 0, NULL);
}

static void dispatch(edge_gpu *gpu, uint32_t slot, edge_gpu_kernel *kernel, edge_gpu_buffer *const *bindings,
                     const gpu_arguments *arguments, uint32_t groups, uint32_t sides)
{
    vulkan *vk = (vulkan *)gpu;
    VkCommandBuffer commands = recording(vk, &vk->slots[slot]);
    if (!commands)
        return;
    VkDescriptorSet sets[GPU_BINDINGS];
    for (int i = 0; i < GPU_BINDINGS; i++)
        sets[i] = ((vulkan_buffer *)bindings[i])->set;
    barrier(vk, commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT);
    vk->CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, ((vulkan_kernel *)kernel)->pipeline);
    vk->CmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, vk->pipeline_layout, 0, GPU_BINDINGS, sets, 0, NULL);
    vk->CmdPushConstants(commands, vk->pipeline_layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof *arguments, arguments);
    vk->CmdDispatch(commands, groups, sides, 1);
}

static void flush(edge_gpu *gpu, uint32_t index, bool last)
{
    vulkan *vk = (vulkan *)gpu;
    vulkan_slot *slot = &vk->slots[index];
    VkCommandBuffer commands = recording(vk, slot);
    if (!commands)
        return;
    if (last)
        barrier(vk, commands, VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT | VK_ACCESS_HOST_WRITE_BIT);
    slot->recording = false;
    slot->sent++;
    const VkSubmitInfo submission = {TYPE(SUBMIT_INFO), .commandBufferCount = 1, .pCommandBuffers = &commands};
    if (CALL(EndCommandBuffer, commands))
        CALL(QueueSubmit, vk->queue, 1, &submission, last ? slot->fence : VK_NULL_HANDLE);
}

static void wait_for(edge_gpu *gpu, uint32_t index, double seconds)
{
    vulkan *vk = (vulkan *)gpu;
    vulkan_slot *slot = &vk->slots[index];
    VkResult result = vk->WaitForFences(vk->device, 1, &slot->fence, VK_TRUE, (uint64_t)(seconds * 1e9));
    if (result == VK_TIMEOUT)
        gpu_give_up(gpu, seconds);
    else if (vulkan_ok(vk, result, "vkWaitForFences") && CALL(ResetFences, vk->device, 1, &slot->fence))
        CALL(ResetCommandPool, vk->device, slot->pool, 0);
    slot->sent = 0;
}

/* After a failure, earlier submissions may still be running, and nothing that they use may be freed before they end. */
static void settle(edge_gpu *gpu)
{
    vulkan *vk = (vulkan *)gpu;
    VkFence fence;
    if (!vk->slots[0].sent && !vk->slots[1].sent)
        return;
    VkResult result = vk->CreateFence(vk->device, &(VkFenceCreateInfo){TYPE(FENCE_CREATE_INFO)}, NULL, &fence);
    if (result != VK_SUCCESS)
        fence = VK_NULL_HANDLE;
    else if ((result = vk->QueueSubmit(vk->queue, 0, NULL, fence)) == VK_SUCCESS)
        result = vk->WaitForFences(vk->device, 1, &fence, VK_TRUE, (uint64_t)(gpu->patience * 1e9));
    gpu->stuck = result != VK_SUCCESS && result != VK_ERROR_DEVICE_LOST;
    if (!gpu->stuck)
        vk->DestroyFence(vk->device, fence, NULL);
    vk->slots[0].sent = vk->slots[1].sent = 0;
}

const gpu_backend edge_vulkan = {
    sizeof(vulkan), sizeof(vulkan_buffer), sizeof(vulkan_kernel),
    vulkan_start, vulkan_describe, vulkan_open, vulkan_stop,
    make_buffer, map, unmap, free_buffer,
    make_kernel, save_kernel, free_kernel,
    dispatch, flush, wait_for, settle,
};
