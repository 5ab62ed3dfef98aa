/* Finds Vulkan's devices, and opens one. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "vulkan.h"

static const char *const DOT_EXTENSION = VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME;

bool vulkan_ok(vulkan *vk, VkResult result, const char *call)
{
    bool full = result == VK_ERROR_OUT_OF_HOST_MEMORY || result == VK_ERROR_OUT_OF_DEVICE_MEMORY;
    const char *meaning = full ? " (out of memory)" : result == VK_ERROR_DEVICE_LOST ? " (the device was lost)" : "";
    if (result < 0)
        gpu_fail(&vk->gpu, "%s failed with error %d%s", call, result, meaning);
    return result >= 0;
}

void vulkan_start(edge_gpu *gpu)
{
    vulkan *vk = (vulkan *)gpu;
    void *library = gpu_loader(gpu, "libvulkan.so.1");
    PFN_vkGetInstanceProcAddr find = library ? dlsym(library, "vkGetInstanceProcAddr") : NULL;
    if (!find) {
        gpu_fail(gpu, "the loader has no vkGetInstanceProcAddr");
        return;
    }
    bool newer = find(NULL, "vkEnumerateInstanceVersion") != NULL;
    const VkApplicationInfo application = {TYPE(APPLICATION_INFO), .pApplicationName = "edge",
                                           .apiVersion = newer ? VK_API_VERSION_1_2 : VK_API_VERSION_1_0};
    const VkInstanceCreateInfo instance = {TYPE(INSTANCE_CREATE_INFO), .pApplicationInfo = &application};
    VkResult result = ((PFN_vkCreateInstance)find(NULL, "vkCreateInstance"))(&instance, NULL, &vk->instance);
    if (result == VK_ERROR_INCOMPATIBLE_DRIVER || !vulkan_ok(vk, result, "vkCreateInstance")) {
        vk->instance = NULL;
        return; /* the first means that there is no driver */
    }
#define LOOK_UP(name) vk->name = (PFN_vk##name)find(vk->instance, "vk" #name);
    VULKAN_CALLS(LOOK_UP)
    if (newer)
        LOOK_UP(GetPhysicalDeviceProperties2)

    uint32_t count = GPU_DEVICES;
    result = vk->EnumeratePhysicalDevices(vk->instance, &count, vk->devices);
    /* The loader says this of drivers that find no device. */
    if (result != VK_ERROR_INITIALIZATION_FAILED && vulkan_ok(vk, result, "vkEnumeratePhysicalDevices"))
        gpu->devices = count;
}

/* The CPU must see it, and had better cache it. Returns VK_MAX_MEMORY_TYPES if there is none. */
uint32_t vulkan_memory_type(vulkan *vk, VkPhysicalDevice device, uint32_t allowed, VkMemoryPropertyFlags *flags)
{
    VkPhysicalDeviceMemoryProperties memory;
    vk->GetPhysicalDeviceMemoryProperties(device, &memory);
    uint32_t best = VK_MAX_MEMORY_TYPES, most = 0;
    for (uint32_t i = 0; i < memory.memoryTypeCount; i++) {
        VkMemoryPropertyFlags has = memory.memoryTypes[i].propertyFlags;
        uint32_t merit = 1u + (has & VK_MEMORY_PROPERTY_HOST_CACHED_BIT ? 4 : 0) +
                         (has & VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT ? 2 : 0) +
                         (has & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT ? 1 : 0);
        if (allowed >> i & 1 && has & VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT && merit > most)
            best = i, most = merit, *flags = has;
    }
    return best;
}

static bool has_extension(vulkan *vk, VkPhysicalDevice device, const char *name)
{
    uint32_t count = 0;
    bool found = false;
    CALL(EnumerateDeviceExtensionProperties, device, NULL, &count, NULL);
    VkExtensionProperties *extensions = calloc(count + 1, sizeof *extensions);
    if (extensions && CALL(EnumerateDeviceExtensionProperties, device, NULL, &count, extensions))
        for (uint32_t i = 0; i < count; i++)
            found |= !strcmp(extensions[i].extensionName, name);
    free(extensions);
    return found;
}

void vulkan_describe(edge_gpu *gpu, size_t index, edge_gpu_info *info)
{
    vulkan *vk = (vulkan *)gpu;
    VkPhysicalDevice device = vk->devices[index];
    VkPhysicalDeviceDriverProperties driver = {TYPE(PHYSICAL_DEVICE_DRIVER_PROPERTIES)};
    VkPhysicalDeviceProperties2 all = {TYPE(PHYSICAL_DEVICE_PROPERTIES_2), .pNext = &driver};
    const VkPhysicalDeviceProperties *p = &all.properties;
    VkPhysicalDeviceFeatures features;
    VkMemoryPropertyFlags memory = 0;
    vk->GetPhysicalDeviceProperties(device, &all.properties);
    if (vk->GetPhysicalDeviceProperties2 && p->apiVersion >= VK_API_VERSION_1_2)
        vk->GetPhysicalDeviceProperties2(device, &all);
    vk->GetPhysicalDeviceFeatures(device, &features);
    vulkan_memory_type(vk, device, UINT32_MAX, &memory);

    snprintf(info->name, sizeof info->name, "%s", p->deviceName);
    /* Some drivers keep one version number, but each build of a compiler has its own cache id. */
    int length = sprintf(info->driver, "%s%s(Vulkan %u.%u, version %#x, cache ", driver.driverInfo,
                         driver.driverInfo[0] ? " " : "", VK_API_VERSION_MAJOR(p->apiVersion),
                         VK_API_VERSION_MINOR(p->apiVersion), p->driverVersion);
    for (uint32_t i = 0; i < VK_UUID_SIZE; i++)
        length += sprintf(info->driver + length, "%02x", p->pipelineCacheUUID[i]);
    info->driver[length] = ')';
    info->software = p->deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
    info->shared = (memory & VK_MEMORY_PROPERTY_HOST_CACHED_BIT) != 0;
    info->float64 = features.shaderFloat64;
    info->max_group = p->limits.maxComputeWorkGroupSize[0] < p->limits.maxComputeWorkGroupInvocations
                          ? p->limits.maxComputeWorkGroupSize[0]
                          : p->limits.maxComputeWorkGroupInvocations;
    info->max_buffer = p->limits.maxStorageBufferRange;
    if (vk->GetPhysicalDeviceProperties2 && p->apiVersion >= VK_API_VERSION_1_1 && has_extension(vk, device, DOT_EXTENSION))
        info->dots |= 1 << EDGE_DOT_KHRONOS;
}

static uint32_t compute_family(vulkan *vk)
{
    VkQueueFamilyProperties families[16];
    uint32_t count = 16;
    vk->GetPhysicalDeviceQueueFamilyProperties(vk->physical, &count, families);
    for (uint32_t i = 0; i < count; i++)
        if (families[i].queueFlags & VK_QUEUE_COMPUTE_BIT)
            return i;
    gpu_fail(&vk->gpu, "the device has no queue that computes");
    return 0;
}

static bool make_device(vulkan *vk, const edge_gpu_info *info, uint32_t family)
{
    bool dot = info->dots >> EDGE_DOT_KHRONOS & 1;
    const VkPhysicalDeviceShaderIntegerDotProductFeaturesKHR dot_feature = {
        TYPE(PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES_KHR), .shaderIntegerDotProduct = VK_TRUE};
    const VkPhysicalDeviceFeatures features = {.shaderFloat64 = info->float64};
    const VkDeviceQueueCreateInfo queue = {TYPE(DEVICE_QUEUE_CREATE_INFO), .queueFamilyIndex = family, .queueCount = 1,
                                           .pQueuePriorities = &(float){0.0f}}; /* a desktop may share the GPU */
    const VkDeviceCreateInfo device = {TYPE(DEVICE_CREATE_INFO), .pNext = dot ? &dot_feature : NULL,
                                       .queueCreateInfoCount = 1, .pQueueCreateInfos = &queue,
                                       .enabledExtensionCount = dot, .ppEnabledExtensionNames = &DOT_EXTENSION,
                                       .pEnabledFeatures = &features};
    if (!CALL(CreateDevice, vk->physical, &device, NULL, &vk->device)) {
        vk->device = NULL;
        return false;
    }
    vk->GetDeviceQueue(vk->device, family, 0, &vk->queue);
    return true;
}

static bool make_layouts(vulkan *vk)
{
    const VkDescriptorSetLayoutBinding binding = {0, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT, NULL};
    const VkDescriptorSetLayoutCreateInfo set = {TYPE(DESCRIPTOR_SET_LAYOUT_CREATE_INFO), .bindingCount = 1,
                                                 .pBindings = &binding};
    if (!CALL(CreateDescriptorSetLayout, vk->device, &set, NULL, &vk->set_layout))
        return false;
    const VkDescriptorSetLayout sets[GPU_BINDINGS] = {vk->set_layout, vk->set_layout, vk->set_layout};
    const VkPushConstantRange arguments = {VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(gpu_arguments)};
    const VkPipelineLayoutCreateInfo layout = {TYPE(PIPELINE_LAYOUT_CREATE_INFO), .setLayoutCount = GPU_BINDINGS,
                                               .pSetLayouts = sets, .pushConstantRangeCount = 1,
                                               .pPushConstantRanges = &arguments};
    return CALL(CreatePipelineLayout, vk->device, &layout, NULL, &vk->pipeline_layout);
}

void vulkan_open(edge_gpu *gpu, size_t device)
{
    vulkan *vk = (vulkan *)gpu;
    edge_gpu_info info;
    vk->physical = vk->devices[device];
    uint32_t family = compute_family(vk);
    if (!edge_gpu_describe(gpu, device, &info) || !make_device(vk, &info, family) || !make_layouts(vk))
        return;
    const VkCommandPoolCreateInfo pool = {TYPE(COMMAND_POOL_CREATE_INFO), .queueFamilyIndex = family,
                                          .flags = VK_COMMAND_POOL_CREATE_TRANSIENT_BIT};
    for (vulkan_slot *slot = vk->slots; slot < vk->slots + EDGE_GPU_SLOTS; slot++)
        if (CALL(CreateCommandPool, vk->device, &pool, NULL, &slot->pool))
            CALL(CreateFence, vk->device, &(VkFenceCreateInfo){TYPE(FENCE_CREATE_INFO)}, NULL, &slot->fence);
}

void vulkan_stop(edge_gpu *gpu)
{
    vulkan *vk = (vulkan *)gpu;
    if (vk->device) {
        for (vulkan_slot *slot = vk->slots; slot < vk->slots + EDGE_GPU_SLOTS; slot++) {
            vk->DestroyFence(vk->device, slot->fence, NULL);
            vk->DestroyCommandPool(vk->device, slot->pool, NULL);
            free(slot->commands);
        }
        vk->DestroyPipelineLayout(vk->device, vk->pipeline_layout, NULL);
        vk->DestroyDescriptorSetLayout(vk->device, vk->set_layout, NULL);
        vk->DestroyDevice(vk->device, NULL);
    }
    if (vk->instance)
        vk->DestroyInstance(vk->instance, NULL);
}
