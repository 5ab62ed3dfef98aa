/* Stands in for libvulkan.so.1, and passes calls on to the one at LOADER. As a Mali, the device has small buffers, and
   memory that the CPU sees only after a flush or an invalidation.

   SHIM_NO_FLOAT64  the device has none
   SHIM_DOT         what becomes of a kernel with an integer dot product: wrong, crash or hang
   SHIM_NO_BARRIER  barriers are left out */
#define VK_NO_PROTOTYPES
#include <dlfcn.h>
#include <signal.h>
#include <unistd.h>
#include <vulkan/vulkan_core.h>

#include "shim.h"

#define WRAPPED(X)                                                                                                    \
    X(GetPhysicalDeviceProperties) X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceFeatures)                       \
    X(GetPhysicalDeviceMemoryProperties) X(AllocateMemory) X(MapMemory) X(FreeMemory) X(FlushMappedMemoryRanges)      \
    X(InvalidateMappedMemoryRanges) X(CreateShaderModule) X(CreatePipelineCache) X(CmdDispatch) X(CmdPipelineBarrier) \
    X(QueueSubmit) X(WaitForFences)
#define MEMBER(name) PFN_vk##name name;

enum { SIGNED_DOT = 4450, UNSIGNED_DOT = 4451, MOST_MEMORIES = 256 };

static struct { WRAPPED(MEMBER) MEMBER(DeviceWaitIdle) } real;
static VkDevice device_in_use;
static struct shadow {
    VkDeviceMemory memory;
    size_t size;
    void *theirs, *ours;
} shadows[MOST_MEMORIES];

static struct shadow *shadow_of(VkDeviceMemory memory)
{
    for (struct shadow *shadow = shadows; shadow < shadows + MOST_MEMORIES; shadow++)
        if (shadow->memory == memory)
            return shadow;
    abort();
}

/* Nothing runs on a lost device. */
static bool lost(void)
{
    bool is = trouble("lose");
    if (is)
        real.DeviceWaitIdle(device_in_use);
    return is;
}

static void GetPhysicalDeviceProperties(VkPhysicalDevice device, VkPhysicalDeviceProperties *properties)
{
    real.GetPhysicalDeviceProperties(device, properties);
    if (*setting("SHIM_MALI")) {
        strcpy(properties->deviceName, "Mali-G610");
        properties->deviceType = VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
        properties->limits.maxStorageBufferRange = 16 << 20;
    }
}

static void GetPhysicalDeviceProperties2(VkPhysicalDevice device, VkPhysicalDeviceProperties2 *all)
{
    real.GetPhysicalDeviceProperties2(device, all);
    GetPhysicalDeviceProperties(device, &all->properties);
}

static void GetPhysicalDeviceFeatures(VkPhysicalDevice device, VkPhysicalDeviceFeatures *features)
{
    real.GetPhysicalDeviceFeatures(device, features);
    features->shaderFloat64 &= !*setting("SHIM_NO_FLOAT64");
}

static void GetPhysicalDeviceMemoryProperties(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties *memory)
{
    real.GetPhysicalDeviceMemoryProperties(device, memory);
    for (uint32_t i = 0; i < memory->memoryTypeCount && *setting("SHIM_MALI"); i++)
        memory->memoryTypes[i].propertyFlags &= ~VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
}

static VkResult AllocateMemory(VkDevice device, const VkMemoryAllocateInfo *info, const VkAllocationCallbacks *callbacks,
                               VkDeviceMemory *memory)
{
    VkResult result = real.AllocateMemory(device_in_use = device, info, callbacks, memory);
    if (result == VK_SUCCESS)
        *shadow_of(VK_NULL_HANDLE) = (struct shadow){*memory, info->allocationSize, NULL, NULL};
    return result;
}

static VkResult MapMemory(VkDevice device, VkDeviceMemory memory, VkDeviceSize offset, VkDeviceSize size,
                          VkMemoryMapFlags flags, void **address)
{
    VkResult result = real.MapMemory(device, memory, offset, size, flags, address);
    struct shadow *shadow = shadow_of(memory);
    if (*setting("SHIM_MALI") && !posix_memalign(&shadow->ours, 64, shadow->size))
        shadow->theirs = *address, *address = shadow->ours;
    return result;
}

static void FreeMemory(VkDevice device, VkDeviceMemory memory, const VkAllocationCallbacks *callbacks)
{
    free(shadow_of(memory)->ours);
    *shadow_of(memory) = (struct shadow){0};
    real.FreeMemory(device, memory, callbacks);
}

static VkResult FlushMappedMemoryRanges(VkDevice device, uint32_t count, const VkMappedMemoryRange *range)
{
    struct shadow *shadow = shadow_of(range->memory);
    memcpy(shadow->theirs, shadow->ours, shadow->size);
    return real.FlushMappedMemoryRanges(device, count, range);
}

static VkResult InvalidateMappedMemoryRanges(VkDevice device, uint32_t count, const VkMappedMemoryRange *range)
{
    struct shadow *shadow = shadow_of(range->memory);
    memcpy(shadow->ours, shadow->theirs, shadow->size);
    return lost() ? VK_ERROR_DEVICE_LOST : real.InvalidateMappedMemoryRanges(device, count, range);
}

static VkResult CreateShaderModule(VkDevice device, const VkShaderModuleCreateInfo *info,
                                   const VkAllocationCallbacks *callbacks, VkShaderModule *module)
{
    uint32_t *words = memcpy(malloc(info->codeSize), info->pCode, info->codeSize);
    for (size_t at = 5; at < info->codeSize / 4; at += words[at] >> 16) {
        if ((words[at] & 0xffff) != SIGNED_DOT)
            continue;
        if (!strcmp(setting("SHIM_DOT"), "wrong"))
            words[at] += UNSIGNED_DOT - SIGNED_DOT;
        if (!strcmp(setting("SHIM_DOT"), "crash"))
            raise(SIGSEGV);
        while (!strcmp(setting("SHIM_DOT"), "hang"))
            pause();
    }
    VkShaderModuleCreateInfo edited = *info;
    edited.pCode = words;
    VkResult result = real.CreateShaderModule(device, &edited, callbacks, module);
    free(words);
    return result;
}

static VkResult CreatePipelineCache(VkDevice device, const VkPipelineCacheCreateInfo *info,
                                    const VkAllocationCallbacks *callbacks, VkPipelineCache *cache)
{
    note(info->initialDataSize ? "loaded" : "compiled");
    return real.CreatePipelineCache(device, info, callbacks, cache);
}

static void CmdDispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z)
{
    if (!trouble("drop"))
        real.CmdDispatch(commands, x, y, z);
}

static void CmdPipelineBarrier(VkCommandBuffer commands, VkPipelineStageFlags from, VkPipelineStageFlags to,
                               VkDependencyFlags flags, uint32_t count, const VkMemoryBarrier *memory, uint32_t buffer_count,
                               const VkBufferMemoryBarrier *buffers, uint32_t image_count, const VkImageMemoryBarrier *images)
{
    if (!*setting("SHIM_NO_BARRIER"))
        real.CmdPipelineBarrier(commands, from, to, flags, count, memory, buffer_count, buffers, image_count, images);
}

static VkResult QueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo *submissions, VkFence fence)
{
    return lost() ? VK_ERROR_DEVICE_LOST : real.QueueSubmit(queue, count, submissions, fence);
}

static VkResult WaitForFences(VkDevice device, uint32_t count, const VkFence *fences, VkBool32 all, uint64_t time)
{
    return lost() ? VK_ERROR_DEVICE_LOST : trouble("stall") ? VK_TIMEOUT : real.WaitForFences(device, count, fences, all, time);
}

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *name)
{
    PFN_vkGetInstanceProcAddr find = dlsym(dlopen(LOADER, RTLD_NOW), "vkGetInstanceProcAddr");
#define WRAP(call)                                                                       \
    if (!strcmp(name, "vk" #call)) {                                                     \
        real.DeviceWaitIdle = (PFN_vkDeviceWaitIdle)find(instance, "vkDeviceWaitIdle"); \
        real.call = (PFN_vk##call)find(instance, name);                                  \
        return (PFN_vkVoidFunction)call;                                                 \
    }
    WRAPPED(WRAP)
    return find(instance, name);
}
